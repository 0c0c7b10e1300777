package catalog

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/requorum/requorum/cluster/api"
)

// Every node holds the whole catalog in memory, so both counts are bounded.
const (
	maxPolicies     = 1000
	maxPolicyAudits = 10_000
)

// GetPolicies returns the head and the version of its policies, as of one moment.
func (c *Catalog) GetPolicies() (*api.Head, *api.PolicyVersion) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.Head(), c.getPolicyVersion()
}

func (c *Catalog) getPolicyVersion() *api.PolicyVersion {
	version := &api.PolicyVersion{CatalogEpoch: c.Head().GetEpoch()}
	if count := len(c.policyAudits); count > 0 {
		version.Revision = c.policyAudits[count-1].Revision
	}
	return version
}

// ListPolicyAudits returns the latest maxPolicyAudits policy changes, oldest first.
func (c *Catalog) ListPolicyAudits() []*api.PolicyAudit {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return slices.Clone(c.policyAudits)
}

// ApplyPolicyChange returns the policies after change, in order of precedence. It does not modify its arguments.
func ApplyPolicyChange(policies []*api.Policy, change *api.PolicyChange) ([]*api.Policy, error) {
	switch operation := change.GetOperation().(type) {
	case *api.PolicyChange_Set:
		return insertPolicy(policies, operation.Set)
	case *api.PolicyChange_Delete:
		return removePolicy(policies, operation.Delete), nil
	case *api.PolicyChange_Confirm:
		return setRetentionSuspended(policies, false), nil
	default:
		return nil, errors.New("a policy change must be one of set, delete and confirm")
	}
}

func insertPolicy(policies []*api.Policy, policy *api.Policy) ([]*api.Policy, error) {
	others := removePolicy(policies, policy.GetName())
	switch {
	case policy.GetName() == "" || policy.Pattern == "":
		return nil, errors.New("a policy needs a name and a pattern")
	case len(policy.Name) > api.MaxNameBytes || len(policy.Pattern) > api.MaxNameBytes:
		return nil, fmt.Errorf("a policy's name and pattern may have %d bytes each", api.MaxNameBytes)
	case policy.TargetGroupSize > api.MaxGroupSize:
		return nil, fmt.Errorf("target_group_size is %d, and the most is %d", policy.TargetGroupSize, api.MaxGroupSize)
	case min(policy.Retention.GetMaxLength(), policy.Retention.GetMaxBytes(), policy.Retention.GetMaxAgeMs()) < 0:
		return nil, errors.New("a limit of retention cannot be negative; 0 means none")
	case len(others) >= maxPolicies:
		return nil, fmt.Errorf("there are %d policies, which is the limit; delete one first", maxPolicies)
	}
	policy = proto.CloneOf(policy)
	policy.RetentionSuspended = false
	others = append(others, policy)
	slices.SortFunc(others, func(a, b *api.Policy) int {
		return cmp.Or(cmp.Compare(b.Priority, a.Priority), cmp.Compare(a.Name, b.Name))
	})
	return others, nil
}

func removePolicy(policies []*api.Policy, name string) []*api.Policy {
	return slices.DeleteFunc(slices.Clone(policies), func(p *api.Policy) bool { return p.Name == name })
}

func setRetentionSuspended(policies []*api.Policy, suspended bool) []*api.Policy {
	changed := make([]*api.Policy, len(policies))
	for i, policy := range policies {
		changed[i] = proto.CloneOf(policy)
		changed[i].RetentionSuspended = suspended && policy.Retention.HasLimit()
	}
	return changed
}

// changePolicy is a compare-and-set on audit.Base. Two changes that each drop nothing can
// drop entries together, so a change applies only to the policies that its preview used.
func (e *editor) changePolicy(audit *api.PolicyAudit) error {
	head := e.Head()
	if current := e.getPolicyVersion(); !proto.Equal(audit.GetBase(), current) {
		return fmt.Errorf("the policies are at revision %d, but this change was previewed at revision %d; run the command again",
			current.Revision, audit.GetBase().GetRevision())
	}
	policies, err := ApplyPolicyChange(head.Policies, audit.Change)
	if err != nil {
		return err
	}
	audit.Previous, audit.PolicyNames = head.FindPolicy(cmp.Or(audit.Change.GetSet().GetName(), audit.Change.GetDelete())), nil
	if _, confirms := audit.Change.Operation.(*api.PolicyChange_Confirm); confirms {
		audit.PolicyNames = head.ListSuspendedPolicies()
	}
	e.replacePolicies(policies, audit)
	return nil
}

// suspendRetention follows a forced recovery of the catalog. The dead may have committed a
// change that deleted, loosened or shadowed any policy, and no survivor can tell.
func (e *editor) suspendRetention(recovery *api.Audit) {
	policies := setRetentionSuspended(e.Head().Policies, true)
	e.replacePolicies(policies, &api.PolicyAudit{
		Change: &api.PolicyChange{Operation: &api.PolicyChange_Suspend{Suspend: true}},
		Who:    recovery.GetWho(), Caller: recovery.GetCaller(),
		PolicyNames: (&api.Head{Policies: policies}).ListSuspendedPolicies(),
	})
}

// replacePolicies stores policies and appends audit, unless the policies are unchanged.
func (e *editor) replacePolicies(policies []*api.Policy, audit *api.PolicyAudit) {
	if slices.EqualFunc(policies, e.Head().Policies, func(a, b *api.Policy) bool { return proto.Equal(a, b) }) {
		return
	}
	e.editHead(func(head *api.Head) { head.Policies = policies })
	audit.Revision, audit.TimeMs = e.getPolicyVersion().Revision+1, e.nowMs
	e.policyAudits = append(e.policyAudits, audit)
	e.put(key(policyAuditKey, audit.Revision), audit)
	if len(e.policyAudits) > maxPolicyAudits {
		e.state.Delete(key(policyAuditKey, e.policyAudits[0].Revision))
		e.policyAudits = slices.Delete(e.policyAudits, 0, 1)
	}
}

// setPolicy and deletePolicy apply the log entries of releases without a policy audit. They
// write no record, since another replica may have applied the same entry without one.
func (e *editor) setPolicy(policy *api.Policy) error {
	policies, err := insertPolicy(e.Head().Policies, policy)
	if err == nil {
		e.editHead(func(head *api.Head) { head.Policies = policies })
	}
	return err
}

func deletePolicy(head *api.Head, name string) { head.Policies = removePolicy(head.Policies, name) }

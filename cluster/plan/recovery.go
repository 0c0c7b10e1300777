package plan

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"hash/fnv"
	"slices"
	"strings"
	"time"

	"github.com/requorum/requorum/cluster/api"
)

// Disaster is what an operator says has happened, and which queues to recover.
type Disaster struct {
	// DeadNodes are given as name or name@id.
	DeadNodes []string `json:"dead_nodes,omitempty"`
	DeadZone  string   `json:"dead_zone,omitempty"`
	Pattern   string   `json:"pattern,omitempty"`
}

// Recovery is a plan to bring back the groups that have lost their quorum.
type Recovery struct {
	View    *View
	Dead    []api.NodeID
	Pattern string
	// Catalog is nil if the catalog has a quorum.
	Catalog *Rescue
	// Queues are in order, the worst verdict first and then by name.
	Queues []Rescue
	// Mends counts the queues that have a quorum, and a member to swap out or regrow.
	Mends int
}

// Dead finds the nodes that a disaster names, in order of ID.
func (s *Survey) Dead(disaster Disaster) ([]api.NodeID, error) {
	nodes := s.Nodes()
	var dead []api.NodeID
	for _, text := range disaster.DeadNodes {
		node, err := nodes.Resolve(text)
		if err != nil {
			// A node that joined just before the catalog died is known only to its queues.
			if node, err = s.View().Nodes.Resolve(text); err != nil {
				return nil, err
			}
		}
		dead = append(dead, node.Id)
	}
	if zone := disaster.DeadZone; zone != "" {
		inZone := nodes.Where(func(n *Node) bool { return n.Zone == zone && !n.Retired })
		if len(inZone) == 0 {
			return nil, fmt.Errorf("the cluster has no node in zone %q; `requorum status` lists the zones", zone)
		}
		dead = append(dead, inZone.IDs()...)
	}
	slices.Sort(dead)
	return slices.Compact(dead), nil
}

// CheckDead returns an error if a node named dead has answered, and could serve.
func (v *View) CheckDead() error {
	alive := v.Nodes.Where(func(n *Node) bool {
		return v.byID[n.Id].dead && n.Answer != nil && !n.Answer.Offline && !n.Fenced
	})
	if len(alive) == 0 {
		return nil
	}
	return fmt.Errorf("%s was named dead, but answers at %s. Run `requorum status`: with it back, there may be less to recover",
		v.Label(alive[0].Id), alive[0].Address)
}

// Recover plans a recovery. Queues already decided under seal stay in the plan
// as they were decided, so that a run which plans again finds the same plan.
func (s *Survey) Recover(disaster Disaster, seal api.Seal) (*Recovery, error) {
	dead, err := s.Dead(disaster)
	if err != nil {
		return nil, err
	}
	v := s.View(dead...)
	if err := v.CheckDead(); err != nil {
		return nil, err
	}
	catalog, needed := v.Judge(&v.CatalogGroup)
	if len(v.CatalogGroup.Copies) == 0 || catalog.Verdict == Lost {
		return nil, errors.New("no node that is live and unfenced has a readable copy of the catalog; start any other node of the cluster that still has its disk. " +
			"If only fenced nodes have one, stop the others and name them in --dead-nodes, which takes the cluster back to that copy. " +
			"If there is none, `requorum export --store DIR` saves the queues on a stopped node's disk for a new cluster")
	}
	r := &Recovery{View: v, Dead: dead, Pattern: disaster.Pattern}
	if needed {
		r.Catalog = &catalog
	}
	for i := range v.Groups {
		if g := &v.Groups[i]; g.Matches(r.Pattern) {
			r.consider(g, seal)
		}
	}
	slices.SortFunc(r.Queues, func(a, b Rescue) int {
		return cmp.Or(cmp.Compare(b.Verdict, a.Verdict), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Group, b.Group))
	})
	return r, nil
}

func (r *Recovery) consider(g *Group, seal api.Seal) {
	rescue, needed := r.View.Judge(g)
	switch {
	case needed && r.CatalogBlocked():
		r.Queues = append(r.Queues, Rescue{Group: rescue.Group, Name: rescue.Name, Verdict: Blocked, Cause: "the catalog must be recovered first, and " + r.Catalog.Cause})
	case needed:
		r.Queues = append(r.Queues, rescue)
	case g.awaitsForce() || seal != 0 && g.Queue.Decision.GetSeal() == seal:
		recorded := Recorded(g.Queue.Decision)
		recorded.Group, recorded.Name = g.Queue.Id, g.Queue.Name
		r.Queues = append(r.Queues, recorded)
	case r.View.flaw(g) != "":
		r.Mends++
	}
}

func (v *View) hasGone(g *Group) bool {
	_, found := g.Members.First(func(m api.Member) bool { return v.Condition(g, m) == Gone })
	return found
}

// CatalogBlocked reports whether the catalog has no quorum and cannot be forced as things stand.
func (r *Recovery) CatalogBlocked() bool { return r.Catalog != nil && r.Catalog.Verdict > Unproven }

// Count says how many queues have that verdict.
func (r *Recovery) Count(verdict api.Verdict) int {
	count := 0
	for i := range r.Queues {
		if r.Queues[i].Verdict == verdict {
			count++
		}
	}
	return count
}

// Idle reports whether the plan would change nothing.
func (r *Recovery) Idle() bool {
	v := r.View
	unfenced := slices.ContainsFunc(r.Dead, func(id api.NodeID) bool { return !v.byID[id].Fenced })
	return !unfenced && r.Catalog == nil && !v.Head.GetAdopting() && len(r.Queues) == r.Count(Blocked) && r.Mends == 0
}

// Overruled lists the nodes that have been told of a fence which the surveyed catalog is too old to show.
// Their replicas may be of epochs that the cluster has since left behind.
func (v *View) Overruled() []api.NodeID {
	return v.Nodes.Where(func(n *Node) bool { return v.Usable(n.Id) && n.Answer.Status.Fenced }).IDs()
}

// Risks says what the plan needs consent for.
func (r *Recovery) Risks() Risks {
	risks := Risks{ForcesCatalog: r.Catalog != nil && !r.CatalogBlocked()}
	risks.UndoesRecovery = risks.ForcesCatalog && len(r.View.Overruled()) > 0
	for i := range r.Queues {
		switch rescue := &r.Queues[i]; {
		case rescue.Decided:
		case rescue.Verdict == Unproven:
			risks.Unproven++
		case rescue.Verdict == Lost:
			risks.Lost++
		}
	}
	return risks
}

// Digest covers the cluster, the dead, and each survivor and verdict.
func (r *Recovery) Digest() string {
	if r.Catalog == nil {
		return r.QueuesDigest()
	}
	return Digest(appendRescue([]byte(r.QueuesDigest()), r.Catalog))
}

// QueuesDigest leaves the catalog out, so it stays the same while a run carries the plan out.
func (r *Recovery) QueuesDigest() string {
	content := fmt.Appendf(nil, "recover %s %v %q", r.View.Cluster, r.Dead, r.Pattern)
	for i := range r.Queues {
		content = appendRescue(content, &r.Queues[i])
	}
	return Digest(content)
}

func appendRescue(content []byte, rescue *Rescue) []byte {
	content = binary.BigEndian.AppendUint64(content, uint64(rescue.Group))
	content = binary.BigEndian.AppendUint64(content, uint64(rescue.Survivor.Replica))
	return append(content, byte(rescue.Verdict))
}

// Digest names a plan's content in few enough characters to type.
func Digest(content []byte) string {
	sum := sha256.Sum256(content)
	return hex.EncodeToString(sum[:10])
}

// Command is the recover command for these dead nodes, with more flags.
func (v *View) Command(dead []api.NodeID, flags ...string) string {
	words := []string{"requorum", "recover"}
	if len(dead) > 0 {
		words = append(words, "--dead-nodes", v.Nodes.Argument(dead...))
	}
	return strings.Join(append(words, flags...), " ")
}

// Suspects lists the nodes named dead, and all others that are silent.
func (v *View) Suspects() []api.NodeID {
	return v.Nodes.Where(func(n *Node) bool { return v.byID[n.Id].dead || n.Answer == nil && !n.Fenced && !n.Retired }).IDs()
}

// NextSeal returns a seal above highest. Seals rise with the clock, and those
// of two runs that start in the same millisecond differ by a hash of the run.
func NextSeal(highest api.Seal, now time.Time, run string) api.Seal {
	const hashBits = api.SealHashBits
	hash := fnv.New32a()
	hash.Write([]byte(run))
	tick := max(api.Seal(now.UnixMilli()), highest>>hashBits+1)
	return tick<<hashBits | api.Seal(hash.Sum32())&(1<<hashBits-1)
}

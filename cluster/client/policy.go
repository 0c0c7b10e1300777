package client

import (
	"context"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/plan"
)

// ChangePolicy previews a policy change, and applies it if it drops nothing or request.Consent covers it.
func (c *Client) ChangePolicy(ctx context.Context, request *api.ChangePolicyRequest) (response *api.ChangePolicyResponse, err error) {
	err = c.Any(ctx, into(&response, api.AdminClient.ChangePolicy, request))
	return response, err
}

// ReadPolicyAudit returns the policy changes in the newest catalog that can be read, oldest first.
func (c *Client) ReadPolicyAudit(ctx context.Context, probed *plan.Survey) (audits []*api.PolicyAudit, err error) {
	err = errNoCatalog
	for _, holder := range probed.ByCatalog() {
		audits = nil
		err = c.On(ctx, holder.ID(), func(ctx context.Context, admin api.AdminClient) error {
			stream, err := admin.ReadPolicyAudit(ctx, &api.Empty{})
			if err != nil {
				return err
			}
			return Receive(stream, func(audit *api.PolicyAudit) { audits = append(audits, audit) })
		})
		if err == nil {
			return audits, nil
		}
	}
	return nil, err
}

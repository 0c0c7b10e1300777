package plan

import (
	"errors"
	"fmt"
	"strings"

	"github.com/requorum/requorum/cluster/api"
)

// Risks are the parts of a plan that need more than a yes.
type Risks struct {
	Unproven      int  `json:"unproven"`
	Lost          int  `json:"lost"`
	ForcesCatalog bool `json:"forces_catalog"`
	// UndoesRecovery: the catalog's copy is from before a recovery that wrote off some of the survivors.
	UndoesRecovery bool `json:"undoes_recovery,omitempty"`
}

// Consents are an operator's answers to a plan's risks.
type Consents struct {
	AcceptLoss        bool `json:"accept_loss,omitempty"`
	OnlyLossless      bool `json:"only_lossless,omitempty"`
	ConfirmPoweredOff bool `json:"confirm_powered_off,omitempty"`
	RecreateLost      bool `json:"recreate_lost,omitempty"`
}

// Validate refuses consents that contradict each other.
func (c Consents) Validate() error {
	if c.OnlyLossless && (c.AcceptLoss || c.RecreateLost) {
		return errors.New("--only-lossless cannot be given with --accept-loss or --recreate-lost")
	}
	return nil
}

// Missing lists the flags to add for a plan to go ahead in full.
func (c Consents) Missing(risks Risks) []string {
	var flags []string
	if !c.AcceptLoss && (risks.Unproven > 0 && !c.OnlyLossless || risks.UndoesRecovery) {
		flags = append(flags, "--accept-loss")
	}
	if risks.ForcesCatalog && !c.ConfirmPoweredOff {
		flags = append(flags, "--confirm-powered-off")
	}
	return flags
}

// Cover returns an error unless the consents answer every risk.
func (c Consents) Cover(risks Risks) error {
	if err := c.Validate(); err != nil {
		return err
	}
	var reasons []string
	if len(c.Missing(Risks{Unproven: risks.Unproven})) > 0 {
		reasons = append(reasons, fmt.Sprintf("acknowledged entries may be missing from the unproven queues (%d), "+
			"which needs --accept-loss, or --only-lossless to leave them as they are", risks.Unproven))
	}
	if len(c.Missing(Risks{UndoesRecovery: risks.UndoesRecovery})) > 0 {
		reasons = append(reasons, "any queue may lose what it has accepted since an earlier recovery, which needs --accept-loss")
	}
	if len(c.Missing(Risks{ForcesCatalog: risks.ForcesCatalog})) > 0 {
		reasons = append(reasons, "forcing the catalog is safe only if the dead machines are off, which needs --confirm-powered-off")
	}
	if len(reasons) > 0 {
		return errors.New(strings.Join(reasons, "; and "))
	}
	return nil
}

// Allow reports whether a queue with that verdict may be forced.
func (c Consents) Allow(verdict api.Verdict) bool {
	return verdict == Lossless || verdict == Unproven && c.AcceptLoss || verdict == Lost && c.RecreateLost
}

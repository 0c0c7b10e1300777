//go:build mutation

package mutation

// storeBugs remove the guards against disks that are wrong without saying so.
var storeBugs = []bug{
	{"trust a store that is behind the catalog offline", "cluster/plan/view.go", "store.UnconfirmedCopy || v.isBehindCatalog(store)", "store.UnconfirmedCopy", "TestRecover_DoubtfulStore_IsNeverLossless"},
	{"call a rolled-back survivor lossless", "cluster/plan/verdict.go", "case c.IsRolledBack() || ", "case ", "TestRecover_DoubtfulStore_IsNeverLossless"},
	{"ignore a sync sequence", "cluster/api/positions.go", "own.QueueSequence < seen.QueueSequence ||", "false ||", "TestStoreHistory_CheckPositions_Seeded"},
	{"vote before the store is verified", "cluster/multiraft/receive.go", "case !h.config.Catalog && !h.config.Registry.IsStoreVerified():", "case false:", "TestReceive_UnverifiedStore_NeitherVotesNorAcknowledges"},
	{"follow a leader that lacks a committed entry", "cluster/multiraft/damage.go", "return index <= progress.Commit && term > progress.LastTerm", "return false", "TestReceive_LeaderLacksACommittedEntry_MarksTheHolderDiverged"},
	{"skip an unknown operation", "cluster/multiraft/apply.go", "\tcase wire.Check:\n\tdefault:\n\t\treturn fmt", "\tdefault:\n\tcase 0:\n\t\treturn fmt", "TestApply_UndecodableEntry_StopsThatReplicaBeforeIt"},
	{"force a survivor unread", "cluster/node/admin_recover.go", "if readBudget > 0 {", "if readBudget < 0 {", "TestRecovery_UnreadableSurvivor_IsNotForced"},
	{"let a dead node roll back a recovered store", "cluster/node/verifier.go", "\t\tknown = nil\n", "\t\t_ = known\n", "TestRollback_DeadNodeReturnsAfterAForcedCatalog_ChangesNothing"},
	{"skip a table's checksums", "cluster/store/scrub.go", "damage = reader.ValidateBlockChecksums()", "damage = nil", "TestScrubFiles_FlippedBit_IsFoundAndExcised"},
	{"apply an undecodable command", "cluster/queue/machine.go", "w.failUnreadable(command)", "w.out.Error(\"ERR\")", "TestApply_UndecodableCommand_FailsTheState"},
}

// consentBugs remove the guards against unseen or unapproved destruction.
var consentBugs = []bug{
	{"return before nodes have the policy", "cluster/node/policy_change.go", "Preview: preview}, a.n.waitForPolicies(ctx)", "Preview: preview}, nil", "TestPolicyDelete_AbsentNodeReturns_DropsNothing"},
	{"drop more than the preview showed", "cluster/node/policy_preview.go", "exceedsConsent(q.Drops, shown.GetDrops())", "false", "TestPolicyChange_WouldDrop_NeedsConsentToThePreview"},
	{"apply a change that was previewed on other policies", "cluster/catalog/policies.go", "!proto.Equal(audit.GetBase(), current)", "current == nil", "TestChangePolicy_StaleBase_IsRejected"},
	{"keep retention after a forced catalog", "cluster/catalog/machine.go", "if forced.SuspendRetention {", "if false {", "TestForced_SuspendRetention_HoldsUntilEachPolicyIsSet"},
	{"age an entry by its ID", "cluster/queue/age.go", "return entry{id: id, body: body, addedMs: addedMs}", "return entry{id: id, body: body}", "TestMaxAge_ExplicitID_CountsFromTheAddition"},
	{"import into retention unasked", "cluster/queue/import.go", "limits != accepted &&", "limits != accepted && false &&", "TestFinishImport_RetentionWouldDrop_NeedsThoseLimitsAccepted"},
	{"resolve a loss that was not shown", "cluster/catalog/recovery_resolution.go", "if summary.Revision != order.Revision {", "if false {", "TestResolve_LaterDecision_IsNotCovered"},
	{"hide a forced catalog", "cluster/catalog/recovery_resolution.go", "if part.Audit.CatalogForced {", "if false {", "TestForced_FromAnOlderCopy_NeverHidesAPossibleLoss"},
	{"destroy a disk with quarantined copies", "cluster/plan/check.go", "case node.HasQuarantine:", "case false:", "TestCheckDestroy_UnresponsiveNode_IsUnknownUnlessRetiredWithoutQuarantine"},
	{"leave fewer voters than the plan showed", "cluster/plan/approval.go", "if voterCount >= move.VotersBefore {", "if true {", "TestRestrictTo_TwoShrinks_SecondIsRejected"},
	{"remove a replica that no plan named", "cluster/plan/approval.go", "return a == nil || slices.Contains(a.Changes[queue].GetRemove(), replica)", "return true", "TestRestrictTo_NodeAddedDuringRebalance_DefersNewMoves"},
	{"remove a voter that has returned", "cluster/multiraft/reshape.go", "slices.Contains(goal.PresumedDown, m.Replica) && in.alive(m)", "false", "TestChange_PresumedDownVoterIsUp_IsStale"},
	{"retire a node with replicas", "cluster/catalog/nodes.go", "&& order.RequireEmpty {", "&& false {", "TestApply_CommandsLoggedWithoutGuards_TakeEffect"},
	{"take a call for another cluster", "cluster/node/admin.go", "expected != own {", "false {", "TestAdmin_CallForAnotherCluster_IsRejected"},
	{"take an approval without an approver", "workflows/control.go", "return checkApprover(raw)", "return nil", "TestApprove_BlankApprover_IsRejected"},
	{"create a queue below a majority", "cluster/catalog/queues.go", "if order.GetRequireMajority() && e.names[requested.Name] == nil {", "if false {", "TestGateway_TargetRaisedAfterPlacement_CatalogRejectsQueue"},
}

// clientBugs remove the guards on clients' retries and credentials.
var clientBugs = []bug{
	{"call a sent write not applied", "cluster/gateway/deadline.go", "if wereSent && !call.ReadOnly {", "if false {", "TestGateway_RandomFaults_CallsRunInOrderAtMostOnce"},
	{"let a stalled pipeline outlast the client", "cluster/resp/deadline.go", "return c.outbox.hasFailure.Load() && time.Since(c.arrivedAt) >= minStall", "return false", "TestGoRedis_PipelineWithStalledCommand_IsNotResent"},
	{"stop without answering", "cluster/resp/server.go", "c.drain(errStopping)", "c.cancel()", "TestGoRedis_GracefulStop_AnswersPipelineInProgress"},
	{"keep a removed password's connections", "cluster/resp/auth.go", "c.isPasswordRemoved.Store(true)", "c.isPasswordRemoved.Store(false)", "TestPasswordRemoval_ClosesOnlyItsConnections"},
	{"accept a revoked certificate", "cluster/secure/revocation.go", "return hasSerial || hasKey", "return hasSerial && hasKey", "TestLoadIdentity_DamagedListOrRevokedCertificate_IsRejectedWithCause"},
}

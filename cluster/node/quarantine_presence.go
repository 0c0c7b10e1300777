package node

// scanQuarantine finds out whether this node keeps a quarantined copy of a queue. The catalog
// records that, so that `check destroy` can tell once the node is unresponsive.
func (n *Node) scanQuarantine() {
	working := n.working()
	complete := len(working) == len(n.disks.all) && len(n.disks.unopened) == 0
	for _, d := range working {
		found, err := d.HasQuarantinedQueue()
		if err != nil {
			complete = false
		} else if found {
			n.janitor.hasQuarantine.Store(new(true))
			return
		}
	}
	if complete {
		n.janitor.hasQuarantine.Store(new(false))
	}
}

// hasQuarantine returns the result of the last conclusive scan, and until there is one the catalog's record.
func (n *Node) hasQuarantine() bool {
	if scanned := n.janitor.hasQuarantine.Load(); scanned != nil {
		return *scanned
	}
	return n.catalog.Head().Node(n.disks.node).GetHasQuarantine()
}

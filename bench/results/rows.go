package results

import "slices"

// Row is a piece of work that is measured.
type Row struct {
	// ID names it in flags and files.
	ID    string
	Suite Suite
	Title string
	Unit  Unit
	// Target is the least ratio to the best peer, or 0 if the row has none of that kind.
	Target float64
}

// Suite is a group of rows with one table, or one for each number of queues.
type Suite string

// The suites.
const (
	Limits   Suite = "limits"
	Messages Suite = "messages"
	Repairs  Suite = "repairs"
	FanOut   Suite = "fan-out"
)

// Suites lists them in the report's order.
var Suites = []Suite{Messages, Repairs, FanOut, Limits}

// Unit is what a value counts.
type Unit string

// The units.
const (
	Seconds       Unit = "s"
	PerSecond     Unit = "/s"
	MBPerSecond   Unit = " MB/s"
	MiB           Unit = " MiB"
	PercentOfCore Unit = "%"
)

// MoreIsBetter reports whether the unit is a rate.
func (u Unit) MoreIsBetter() bool { return u == PerSecond || u == MBPerSecond }

// GeneralTarget holds for most rows, and for every repair at another size than TargetQueues.
const (
	GeneralTarget = 2
	TargetQueues  = 1000
)

// Rows lists every row, in the report's order.
var Rows []Row

func row(id string, suite Suite, title string, unit Unit, target float64) Row {
	Rows = append(Rows, Row{id, suite, title, unit, target})
	return Rows[len(Rows)-1]
}

// The rows.
var (
	DiskLatency     = row("disk-latency", Limits, "Append 256 bytes and fdatasync, median", Seconds, 0)
	DiskRate        = row("disk-rate", Limits, "Three writers, each syncing every MiB, in all", MBPerSecond, 0)
	LoopbackLatency = row("loopback-latency", Limits, "TCP round trip of 256 bytes, median", Seconds, 0)
	LoopbackRate    = row("loopback-rate", Limits, "One TCP connection, one way", MBPerSecond, 0)
	Publish         = row("publish", Messages, "Publish, one queue, 256 in flight", PerSecond, 3)
	PublishMany     = row("publish-100", Messages, "Publish, 100 queues, 256 in flight", PerSecond, 3)
	Latency         = row("latency", Messages, "Publish, one in flight, median", Seconds, 1.5)
	Consume         = row("consume", Messages, "Consume and acknowledge, one connection", PerSecond, GeneralTarget)
	Connections     = row("connections", Messages, "Publish, 256 connections, one in flight on each", PerSecond, GeneralTarget)
	Follower        = row("follower", Messages, "Publish through a follower, 256 in flight", PerSecond, GeneralTarget)
	FollowerLatency = row("follower-latency", Messages, "Publish through a follower, one in flight, median", Seconds, GeneralTarget)
	Quorum          = row("quorum", Messages, "Publish with ack: quorum, 256 in flight", PerSecond, GeneralTarget)
	QuorumLatency   = row("quorum-latency", Messages, "Publish with ack: quorum, one in flight, median", Seconds, GeneralTarget)
	Publish4KiB     = row("4kib", Messages, "Publish 4 KiB, 256 in flight", PerSecond, GeneralTarget)
	Publish1MiB     = row("1mib", Messages, "Publish 1 MiB, 16 in flight", PerSecond, GeneralTarget)
	TLS             = row("tls", Messages, "Publish with TLS, 256 in flight", PerSecond, GeneralTarget)
	Create          = row("create", Repairs, "Create the queues", Seconds, 20)
	CreateAndWrite  = row("create-write", Repairs, "Create them, until all have taken a write", Seconds, GeneralTarget)
	IdleMemory      = row("idle-memory", Repairs, "Memory of an idle node", MiB, 0)
	IdleCPU         = row("idle-cpu", Repairs, "CPU of an idle node, of one core", PercentOfCore, 0)
	Stop            = row("stop", Repairs, "Clean stop", Seconds, 3)
	Start           = row("start", Repairs, "Start, until all take a write", Seconds, 5)
	Failover        = row("failover", Repairs, "One node killed, until all take a write", Seconds, 2)
	Shrink          = row("shrink", Repairs, "Shrink a killed node", Seconds, 2)
	Regrow          = row("regrow", Repairs, "Regrow onto a spare", Seconds, 3)
	ShrinkFrozen    = row("shrink-frozen", Repairs, "Shrink a frozen node", Seconds, 0)
	LatencyInRepair = row("repair-p99", Repairs, "Publish during a regrow, p99", Seconds, GeneralTarget)
	Recover         = row("recover", Repairs, "Two of three dead, until all take a write", Seconds, 3)
	SurveyOverDelay = row("delayed-survey", FanOut, "Survey", Seconds, 0)
	ShrinkOverDelay = row("delayed-shrink", FanOut, "Shrink a killed node", Seconds, 0)
)

// RowsOf lists a suite's rows.
func RowsOf(suite Suite) []Row {
	return slices.DeleteFunc(slices.Clone(Rows), func(r Row) bool { return r.Suite != suite })
}

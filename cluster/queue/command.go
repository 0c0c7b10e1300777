package queue

// commandVersion starts every command. Commands are stored in Raft logs, so the
// numbers of operations and flags, and the order of fields, never change.
//
// Version 2 has the fields of version 1, and more in OpFinishImport. It records when each entry was
// added. A logged command of version 1 must keep its exact effect, since another replica may have applied it.
const (
	legacyCommandVersion = 1
	commandVersion       = 2
)

// Op is what a command does.
type Op uint64

// Each operation is the Redis command of like name, on one queue.
const (
	OpAdd Op = iota + 1
	OpLength
	OpRange
	OpRead
	OpReadGroup
	OpAck
	OpDelete
	OpDeleteEach // XDELEX
	OpAckDelete
	OpTrim
	OpSetID
	OpCreateGroup
	OpSetGroupID
	OpDestroyGroup
	OpCreateConsumer
	OpDeleteConsumer
	OpPendingSummary
	OpPendingRange
	OpClaim
	OpAutoClaim
	OpStreamInfo
	OpFullStreamInfo
	OpGroupsInfo
	OpConsumersInfo
	OpConfigure // XCFGSET
	OpExists
	OpType
	// OpCheckGroup answers OK if the group exists.
	OpCheckGroup
	// OpTransaction runs the commands in Body, which AppendPart has joined, and
	// joins their answers in the same way.
	OpTransaction
	// OpRetain drops what is beyond Length entries, Count bytes or the age TimeMs,
	// now and after each addition in the same log entry.
	OpRetain
	// OpBeginImport closes the queue to all but the import named in Import.
	OpBeginImport
	// OpImport stores the records in Body.
	OpImport
	// OpFinishImport opens the queue again, unless retention would then drop entries
	// under other limits than the accepted ones: Length entries and Count bytes.
	OpFinishImport
	// OpCountDrops takes one step of the DropScan in Body, and replies with the advanced scan.
	OpCountDrops
	opLimit
)

// ReadOnly reports whether the operation never changes a queue.
func (op Op) ReadOnly() bool {
	switch op {
	case OpLength, OpRange, OpRead, OpPendingSummary, OpPendingRange, OpStreamInfo,
		OpFullStreamInfo, OpGroupsInfo, OpConsumersInfo, OpExists, OpType, OpCheckGroup, OpCountDrops:
		return true
	}
	return false
}

// Bulky reports whether a short command may have a long answer.
func (op Op) Bulky() bool {
	switch op {
	case OpRange, OpRead, OpReadGroup, OpPendingSummary, OpPendingRange, OpClaim, OpAutoClaim,
		OpStreamInfo, OpFullStreamInfo, OpGroupsInfo, OpConsumersInfo, OpTransaction:
		return true
	}
	return false
}

// Flags are a command's options.
type Flags uint64

const (
	// RESP3 asks for the answer in that protocol.
	RESP3 Flags = 1 << iota
	// AutoID is the ID *.
	AutoID
	// AutoSequence is the ID ms-*.
	AutoSequence
	// TrimLength is MAXLEN.
	TrimLength
	// TrimID is MINID.
	TrimID
	// DeleteReferences is DELREF.
	DeleteReferences
	// OnlyAcknowledged is ACKED.
	OnlyAcknowledged
	// Idempotent is IDMP or IDMPAUTO.
	Idempotent
	// Reverse makes a range run backwards.
	Reverse
	// AtEnd is the ID $.
	AtEnd
	// LastEntry is the ID + of XREAD.
	LastEntry
	// Undelivered is the ID >.
	Undelivered
	// NoAck is NOACK.
	NoAck
	// OneConsumer narrows a list of pending entries to Consumer's.
	OneConsumer
	// Force is FORCE.
	Force
	// JustID is JUSTID.
	JustID
	// RelativeTime makes TimeMs an age, as IDLE does.
	RelativeTime
)

// Has reports whether any of the given flags is set.
func (f Flags) Has(flags Flags) bool { return f&flags != 0 }

// Unset stands for a number that was not given or is not known.
const Unset = -1

// Command is one request to a queue. Its code method says which fields each operation uses.
type Command struct {
	Op              Op
	Flags           Flags
	Group, Consumer string
	// ID is the one ID that the command names, or the start of its range.
	ID ID
	// End is the end of a range, inclusive; or MINID; or MAXDELETEDID.
	End ID
	IDs []ID
	// Count bounds the entries returned or trimmed. Zero is no bound, except for pending entries.
	Count int64
	// Length is MAXLEN or IDMP-MAXSIZE.
	Length int64
	// Counter is ENTRIESREAD, ENTRIESADDED or RETRYCOUNT, or Unset.
	Counter   int64
	MinIdleMs int64
	// TimeMs is a claim's delivery time, or IDMP-DURATION.
	TimeMs int64
	// Producer and Token identify an idempotent addition.
	Producer, Token []byte
	// Body is an entry's fields and values as a RESP array of bulk strings.
	Body   []byte
	Import Import
	// legacy is set by parse, for a command of legacyCommandVersion.
	legacy bool
}

// Append appends the command in the form that Machine.Apply takes.
func (c *Command) Append(to []byte) []byte {
	out := codec{data: to}
	c.code(&out)
	return out.data
}

func (c *Command) parse(data []byte) bool {
	*c = Command{IDs: c.IDs[:0], Group: c.Group, Consumer: c.Consumer} // Kept to save allocations.
	in := codec{data: data, reading: true}
	c.code(&in)
	return in.finished() && c.Op >= OpAdd && c.Op < opLimit
}

func (c *Command) code(x *codec) {
	version := uint64(commandVersion)
	x.uint(&version)
	x.uint((*uint64)(&c.Op))
	x.uint((*uint64)(&c.Flags))
	if x.reading {
		c.legacy = version == legacyCommandVersion
	}
	if version != commandVersion && version != legacyCommandVersion {
		x.fail()
	}
	if c.Op.namesGroup() {
		x.text(&c.Group)
		x.text(&c.Consumer)
		c.codeGroupFields(x)
	} else {
		c.codeQueueFields(x)
	}
}

func (op Op) namesGroup() bool {
	switch op {
	case OpReadGroup, OpAck, OpAckDelete, OpCreateGroup, OpSetGroupID, OpDestroyGroup, OpCreateConsumer,
		OpDeleteConsumer, OpPendingSummary, OpPendingRange, OpClaim, OpAutoClaim, OpConsumersInfo, OpCheckGroup:
		return true
	}
	return false
}

func (c *Command) codeQueueFields(x *codec) {
	switch c.Op {
	case OpAdd:
		x.ids(&c.ID)
		c.codeTrim(x)
		if c.Flags.Has(Idempotent) {
			x.bytes(&c.Producer)
			x.bytes(&c.Token)
		}
		x.bytes(&c.Body)
	case OpTrim:
		c.codeTrim(x)
	case OpRange, OpRead, OpFullStreamInfo:
		x.ids(&c.ID, &c.End)
		x.ints(&c.Count)
	case OpDelete, OpDeleteEach:
		c.codeIDs(x)
	case OpSetID:
		x.ids(&c.ID, &c.End)
		x.ints(&c.Counter)
	case OpConfigure:
		x.ints(&c.TimeMs, &c.Length)
	case OpTransaction, OpCountDrops:
		x.bytes(&c.Body)
	case OpRetain:
		x.ints(&c.Length, &c.Count, &c.TimeMs)
	case OpBeginImport, OpImport, OpFinishImport:
		c.Import.code(x)
		x.bytes(&c.Body)
		if c.Op == OpFinishImport && (!x.reading || !c.legacy) {
			x.ints(&c.Length, &c.Count)
		}
	}
}

func (c *Command) codeGroupFields(x *codec) {
	switch c.Op {
	case OpReadGroup, OpPendingRange, OpAutoClaim:
		x.ids(&c.ID, &c.End)
		x.ints(&c.Count, &c.MinIdleMs)
	case OpAck, OpAckDelete:
		c.codeIDs(x)
	case OpCreateGroup, OpSetGroupID:
		x.ids(&c.ID)
		x.ints(&c.Counter)
	case OpClaim:
		x.ids(&c.ID)
		x.ints(&c.MinIdleMs, &c.TimeMs, &c.Counter)
		c.codeIDs(x)
	}
}

func (c *Command) codeTrim(x *codec) {
	if c.Flags.Has(TrimLength | TrimID) {
		x.ids(&c.End)
		x.ints(&c.Length, &c.Count)
	}
}

func (c *Command) codeIDs(x *codec) {
	n := x.length(len(c.IDs))
	for i := 0; i < n && !x.failed; i++ {
		if x.reading {
			c.IDs = append(c.IDs, ID{})
		}
		x.ids(&c.IDs[i])
	}
}

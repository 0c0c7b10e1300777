package simulation

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/requorum/requorum/internal/simulation/check"
)

func (u *user) chooseVerb(queue string) check.Verb {
	s := u.simulator
	chance, isLasting, queueType := u.random.IntN(100), slices.Contains(s.lasting, queue), s.queueTypes[queue]
	switch {
	case chance < 2 || chance < 8 && queueType != check.AppendOnly:
		return check.ReadAll
	case chance < 14:
		return check.ReadLast
	case chance < 18 && !isLasting:
		return check.Delete
	case chance < 24 && isLasting:
		return check.Consume
	case chance < 34 && len(u.consumed[queue]) > 0:
		return check.Ack
	case chance >= 95 && len(s.delivered[queue]) > 0:
		return pick(u.random, check.Claim, check.AutoClaim)
	case chance < 40 && queueType == check.Trimmed && len(u.published[queue]) > 0:
		return pick(u.random, check.TrimByID, check.TrimByID, check.TrimByLength)
	case chance < 64 && queueType == check.WorkQueue: // Consumers keep up, so that some of them block.
		return check.Consume
	default:
		return check.Publish
	}
}

// buildCommands chooses the arguments of o, and returns its Redis commands. The last one's reply is the result.
func (u *user) buildCommands(queue string, o *check.Operation) [][]any {
	s := u.simulator
	switch o.Verb {
	case check.Publish:
		s.messages++
		o.Entry.Message = s.messages
		add := []any{"XADD", queue, "*", "n", int(s.messages)}
		if s.queueTypes[queue] != check.AppendOnly || slices.Contains(s.lasting, queue) && oneIn(u.random, 3) {
			return [][]any{add}
		}
		// Knowing what each entry follows makes the check both stricter and quicker.
		return [][]any{{"MULTI"}, add, {"XREVRANGE", queue, "+", "-", "COUNT", 2}, {"EXEC"}}
	case check.ReadAll:
		return [][]any{{"XRANGE", queue, "-", "+"}}
	case check.ReadLast:
		return [][]any{{"XREVRANGE", queue, "+", "-", "COUNT", 1}}
	case check.Consume:
		read := []any{"XREADGROUP", "GROUP", consumerGroup, string(u.name), "COUNT", 1}
		if oneIn(u.random, 4) {
			read = append(read, "BLOCK", pick(u.random, 20, 200))
		}
		return [][]any{append(read, "STREAMS", queue, ">")}
	case check.Ack: // It may be one that it has acknowledged before, which shows whether that lasted.
		o.Entry = pickRecent(u.random, u.consumed[queue])
		return [][]any{{"XACK", queue, consumerGroup, o.Entry.ID.String()}}
	case check.Claim, check.AutoClaim:
		o.Entry, o.Consumer = pickRecent(u.random, s.delivered[queue]), string(u.name)
		id := o.Entry.ID.String()
		claim := []any{"XCLAIM", queue, consumerGroup, o.Consumer, 0, id}
		if o.Verb == check.AutoClaim {
			claim = []any{"XAUTOCLAIM", queue, consumerGroup, o.Consumer, 0, id, "COUNT", 1}
		}
		return [][]any{{"MULTI"}, claim, {"XPENDING", queue, consumerGroup, id, "+", 1}, {"EXEC"}}
	case check.TrimByID:
		o.Entry = pick(u.random, u.published[queue]...)
		return [][]any{{"XTRIM", queue, "MINID", o.Entry.ID.String()}}
	case check.TrimByLength:
		o.Limits.MaxLength = pick(u.random, 3, 20, 40)
		return [][]any{{"XTRIM", queue, "MAXLEN", o.Limits.MaxLength}}
	case check.Delete:
		return [][]any{{"DEL", queue}}
	default:
		panic(fmt.Errorf("verb %q has no Redis command", o.Verb))
	}
}

// pickRecent picks one of the last three entries half of the time, and any entry otherwise.
func pickRecent(random *rand.Rand, entries []check.Entry) check.Entry {
	if oneIn(random, 2) {
		entries = entries[max(0, len(entries)-3):]
	}
	return pick(random, entries...)
}

// recordReply fills in the result of o. The value decides, since go-redis may copy a pipeline's error to commands that succeeded.
func recordReply(o *check.Operation, reply *redis.Cmd) (check.Outcome, error) {
	value, err := reply.Result()
	if list, isList := value.([]any); isList && list == nil {
		value = nil // The connection failed in the middle of it.
	}
	switch {
	case value == nil && errors.Is(err, redis.Nil):
	case value == nil && slices.Contains([]string{"TRYAGAIN", "NOTAPPLIED", "NOGROUP", "ERR"}, strings.Fields(err.Error())[0]):
		return check.Refused, err
	case value == nil:
		return check.Unknown, err
	case o.Verb == check.Publish:
		if both, isTransaction := value.([]any); isTransaction {
			value, o.Got = both[0], parseEntries(both[1])
			slices.Reverse(o.Got)
		}
		o.Entry.ID = parseID(value.(string))
	case o.Verb == check.Consume || o.Verb == check.BlockedRead:
		o.Got = parseEntries(value.([]any)[0].([]any)[1])
	case o.Verb == check.ReadAll || o.Verb == check.ReadLast:
		o.Got = parseEntries(value)
	case o.Verb == check.Ack && value.(int64) == 1:
		o.Got = []check.Entry{o.Entry}
	case o.Verb == check.Claim || o.Verb == check.AutoClaim:
		return recordClaim(o, value.([]any)[0], value.([]any)[1])
	}
	return check.Done, nil
}

// recordClaim takes the two replies of a claim's transaction.
func recordClaim(o *check.Operation, claimed, pending any) (check.Outcome, error) {
	if err, isError := claimed.(error); isError { // A queue that was recreated has no consumer group.
		return check.Refused, err
	}
	if o.Verb == check.AutoClaim {
		claimed = claimed.([]any)[1]
	}
	o.Got = parseEntries(claimed)
	for _, item := range pending.([]any) {
		fields := item.([]any)
		if len(o.Got) > 0 && parseID(fields[0].(string)) == o.Got[0].ID {
			o.Delivery = check.Delivery{Owner: fields[1].(string), Count: int(fields[3].(int64))}
		}
	}
	return check.Done, nil
}

func parseEntries(reply any) (entries []check.Entry) {
	for _, item := range reply.([]any) {
		entry := item.([]any)
		entries = append(entries, check.Entry{ID: parseID(entry[0].(string)), Message: check.Message(parseNumber(entry[1].([]any)[1].(string)))})
	}
	return entries
}

func parseID(text string) check.ID {
	ms, sequence, _ := strings.Cut(text, "-")
	return check.ID{Ms: parseNumber(ms), Sequence: parseNumber(sequence)}
}

func parseNumber(text string) uint64 {
	value, err := strconv.ParseUint(text, 10, 64)
	if err != nil {
		panic(fmt.Errorf("a node sent %q for a number", text))
	}
	return value
}

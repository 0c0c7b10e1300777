package check

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func (s script) limit(verb Verb, outcome Outcome, limits Limits) {
	o := s.Begin("q", verb, Entry{})
	o.Limits = limits
	s.End(o, outcome)
}

func (s script) setMaxLength(outcome Outcome, length int) {
	s.limit(SetLimits, outcome, Limits{MaxLength: length})
}

func (s script) claim(verb Verb, target, claimed int, delivery Delivery) {
	o := s.Begin("q", verb, entry(target))
	o.Consumer, o.Delivery, o.Got = "a", delivery, []Entry{entry(claimed)}
	s.End(o, Done)
}

func (s script) consume(numbers ...int) {
	for _, n := range numbers {
		s.do(Consume, Done, 0, n)
	}
}

// historyCase continues a history in which messages 1 to 3 are published. An empty violation means that it is valid.
type historyCase struct {
	record    func(script)
	violation string
}

func runHistoryCases(t *testing.T, queueType QueueType, cases map[string]historyCase) {
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := script{NewHistory()}
				s.Types["q"] = queueType
				s.publish(1, 2, 3)
				c.record(s)
				violations := s.Check()
				if c.violation == "" {
					require.Empty(t, violations)
					return
				}
				require.Len(t, violations, 1)
				require.Contains(t, violations[0], c.violation)
			})
		})
	}
}

func TestCheck_Trimming(t *testing.T) {
	runHistoryCases(t, Trimmed, map[string]historyCase{
		"by ID":                     {func(s script) { s.do(TrimByID, Done, 2); s.read(2, 3) }, ""},
		"by ID removes too many":    {func(s script) { s.do(TrimByID, Done, 2); s.read(3) }, "is lost"},
		"by ID removes too few":     {func(s script) { s.do(TrimByID, Done, 3); s.read(2, 3) }, "not removed"},
		"refused":                   {func(s script) { s.do(TrimByID, Refused, 2); s.read(2, 3) }, "is lost"},
		"unknown":                   {func(s script) { s.do(TrimByID, Unknown, 2); s.read(1, 2, 3); s.read(2, 3) }, ""},
		"after the read":            {func(s script) { s.read(2, 3); s.do(TrimByID, Done, 2) }, "is lost"},
		"undone by a loss":          {func(s script) { s.do(TrimByID, Done, 3); s.do(Lose, Done, 3); s.read(1, 2, 3) }, ""},
		"by length":                 {func(s script) { s.limit(TrimByLength, Done, Limits{MaxLength: 1}); s.publish(4); s.read(3, 4) }, ""},
		"by length, applied late":   {func(s script) { s.limit(TrimByLength, Done, Limits{MaxLength: 1}); s.publish(4); s.read(4) }, "is lost"},
		"by length removes too few": {func(s script) { s.limit(TrimByLength, Done, Limits{MaxLength: 1}); s.read(2, 3) }, "not removed"},
		"stale last entry":          {func(s script) { s.do(ReadLast, Done, 0, 2) }, "is lost"},
		"entries out of order":      {func(s script) { s.read(1, 3, 2) }, "not above"},
		"unpublished entry":         {func(s script) { s.read(1, 2, 3, 4) }, "nobody published"},
		"consume skips trimmed":     {func(s script) { s.do(TrimByID, Done, 3); s.consume(3) }, ""},
	})
}

func TestCheck_Retention(t *testing.T) {
	setMaxAge := func(s script) { s.limit(SetLimits, Done, Limits{MaxAge: time.Second}) }
	runHistoryCases(t, Retained, map[string]historyCase{
		"no policy":               {func(s script) { s.read(2, 3) }, "is lost"},
		"within the limit":        {func(s script) { s.setMaxLength(Done, 2); s.publish(4); s.read(3, 4) }, ""},
		"below the limit":         {func(s script) { s.setMaxLength(Done, 2); s.read(3) }, "is lost"},
		"limit not enforced":      {func(s script) { s.setMaxLength(Done, 2); s.publish(4); s.read(2, 3, 4) }, "not removed"},
		"refused policy":          {func(s script) { s.setMaxLength(Refused, 2); s.read(2, 3) }, "is lost"},
		"deleted policy":          {func(s script) { s.setMaxLength(Done, 2); s.setMaxLength(Done, 0); s.publish(4); s.read(2, 3, 4) }, ""},
		"deleted policy applied":  {func(s script) { s.setMaxLength(Done, 2); s.setMaxLength(Done, 0); s.publish(4); s.read(3, 4) }, "is lost"},
		"loosened policy applied": {func(s script) { s.setMaxLength(Done, 1); s.setMaxLength(Done, 2); s.publish(4); s.read(4) }, "is lost"},
		"unknown deletion": {func(s script) {
			s.setMaxLength(Done, 1)
			s.setMaxLength(Unknown, 0)
			s.publish(4)
			s.read(3, 4)
			s.read(4)
		}, ""},
		"expired":                 {func(s script) { setMaxAge(s); time.Sleep(time.Second); s.read() }, ""},
		"expired early":           {func(s script) { setMaxAge(s); time.Sleep(time.Second / 2); s.read() }, "is lost"},
		"expired by a fast clock": {func(s script) { s.ClockSkew = time.Second; setMaxAge(s); s.read() }, ""},
		"expired after deletion":  {func(s script) { setMaxAge(s); s.setMaxLength(Done, 0); time.Sleep(time.Hour); s.read() }, "is lost"},
	})
}

func TestCheck_WorkQueue(t *testing.T) {
	runHistoryCases(t, WorkQueue, map[string]historyCase{
		"acknowledged is removed": {func(s script) { s.consume(1, 2); s.do(Ack, Done, 2, 2); s.read(1, 3) }, ""},
		"acknowledged stays":      {func(s script) { s.consume(1); s.do(Ack, Done, 1, 1); s.read(1, 2, 3) }, "not removed"},
		"pending is removed":      {func(s script) { s.consume(1); s.read(2, 3) }, "is lost"},
		"delivered twice":         {func(s script) { s.consume(1, 1) }, "delivered twice"},
		"redelivered after loss":  {func(s script) { s.consume(1); s.do(Lose, Done, 3); s.consume(1) }, ""},
		"skipped":                 {func(s script) { s.consume(2) }, "skipped"},
		"withheld":                {func(s script) { s.consume(1, 2); s.do(Consume, Done, 0) }, "skipped"},
		"taken by an unknown":     {func(s script) { s.do(Consume, Unknown, 0); s.consume(2) }, ""},
	})
}

func TestCheck_Claims(t *testing.T) {
	runHistoryCases(t, Trimmed, map[string]historyCase{
		"twice": {func(s script) {
			s.consume(1)
			s.claim(Claim, 1, 1, Delivery{"a", 2})
			s.claim(AutoClaim, 1, 1, Delivery{"a", 3})
		}, ""},
		"owner unchanged":  {func(s script) { s.consume(1); s.claim(Claim, 1, 1, Delivery{"b", 2}) }, "left"},
		"applied twice":    {func(s script) { s.consume(1); s.claim(Claim, 1, 1, Delivery{"a", 3}) }, "delivery count"},
		"after an unknown": {func(s script) { s.consume(1, 2); s.do(AutoClaim, Unknown, 1); s.claim(Claim, 2, 2, Delivery{"a", 3}) }, ""},
		"earlier one lost": {func(s script) {
			s.consume(1)
			s.claim(Claim, 1, 1, Delivery{"a", 2})
			s.claim(Claim, 1, 1, Delivery{"a", 2})
		}, "delivery count"},
		"pending is missed":       {func(s script) { s.consume(1, 2); s.claim(AutoClaim, 1, 2, Delivery{"a", 2}) }, "could not be claimed"},
		"acknowledged is passed":  {func(s script) { s.consume(1, 2); s.do(Ack, Done, 1, 1); s.claim(AutoClaim, 1, 2, Delivery{"a", 2}) }, ""},
		"acknowledged is claimed": {func(s script) { s.consume(1); s.do(Ack, Done, 1, 1); s.claim(Claim, 1, 1, Delivery{"a", 2}) }, "acknowledged entry was claimed"},
		"trimmed is cleared":      {func(s script) { s.consume(1); s.do(TrimByID, Done, 2); s.do(Claim, Done, 1); s.do(Ack, Done, 1) }, ""},
		"trimmed stays pending":   {func(s script) { s.consume(1); s.do(TrimByID, Done, 2); s.do(Ack, Done, 1) }, "was lost"},
	})
}

func TestCheck_BlockedReads(t *testing.T) {
	runHistoryCases(t, AppendOnly, map[string]historyCase{
		"all above the cursor":   {func(s script) { s.do(BlockedRead, Done, 1, 2, 3) }, ""},
		"timeout at the end":     {func(s script) { s.do(BlockedRead, Done, 3) }, ""},
		"timeout before the end": {func(s script) { s.do(BlockedRead, Done, 2) }, "is lost"},
		"gap":                    {func(s script) { s.do(BlockedRead, Done, 1, 3) }, "is lost"},
		"cursor is repeated":     {func(s script) { s.do(BlockedRead, Done, 2, 2, 3) }, "not above"},
		"uncommitted entry":      {func(s script) { s.do(Publish, Unknown, 4); s.do(BlockedRead, Done, 3, 4); s.read(1, 2, 3) }, "is lost"},
	})
}

func TestHasEntryAbove_IgnoresEntriesThatMayBeLost(t *testing.T) {
	s := script{NewHistory()}
	s.publish(1, 2)
	require.True(t, s.HasEntryAbove("q", entry(1).ID))
	require.False(t, s.HasEntryAbove("q", entry(2).ID))
	s.do(Lose, Done, 1)
	require.False(t, s.HasEntryAbove("q", entry(1).ID))
}

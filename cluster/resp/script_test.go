package resp

import (
	"fmt"
	"math/rand/v2"
	"strings"
)

// futureMs is ahead of every clock, so that after one such ID, * gives predictable ones.
const futureMs = 9_000_000_000_000

// script makes random valid commands, over few enough names and IDs that they meet.
type script struct {
	*rand.Rand
	// top is the millisecond of the latest ID, and width how far back IDs are drawn.
	top, width int
}

func newScript(seed uint64) *script {
	s := &script{Rand: rand.New(rand.NewPCG(seed, 0))}
	s.width = []int{4, 12, 60}[s.IntN(3)]
	return s
}

func (s *script) pick(choices ...string) string { return choices[s.IntN(len(choices))] }

func (s *script) maybe(words string) string { return s.pick("", " "+words) }

func (s *script) key() string      { return s.pick("a", "a", "a", "a", "a", "b\xff") }
func (s *script) group() string    { return s.pick("g", "g", "g", "h") }
func (s *script) consumer() string { return s.pick("x", "x", "xy", "z") }
func (s *script) number() string   { return s.pick("0", "1", "2", "3", "7", "40", "150", "400") }
func (s *script) positive() string { return s.pick("1", "2", "5", "200") }
func (s *script) idle() string     { return s.pick("0", "0", "3600000") }

func (s *script) references() string { return s.maybe(s.pick("KEEPREF", "DELREF", "ACKED")) }

func (s *script) id() string {
	return fmt.Sprint(futureMs+s.top+1-s.IntN(s.width), s.pick("", "-0", "-0", "-1", "-2", fmt.Sprint("-", s.IntN(200))))
}

func (s *script) ids() (count int, list string) {
	count = 1 + s.IntN(1+s.IntN(12))
	for range count {
		list += " " + s.id()
	}
	return count, list
}

func (s *script) countedIDs() string {
	count, list := s.ids()
	return fmt.Sprint(" IDS ", count, list)
}

func (s *script) idList() string {
	_, list := s.ids()
	return list
}

// run lists consecutive IDs, enough to empty blocks.
func (s *script) run() (list string) {
	ms, from := futureMs+s.top-s.IntN(s.width), s.IntN(2)*s.IntN(100)
	for sequence := range s.IntN(250) + 1 {
		list += fmt.Sprintf(" %d-%d", ms, from+sequence)
	}
	return list
}

func (s *script) span() (low, high string) {
	return s.pick("-", "-", s.id(), "("+s.id()), s.pick("+", "+", s.id(), "("+s.id())
}

func (s *script) trim() string {
	length, id := s.pick(s.number(), "300"), s.id()
	return s.pick("MAXLEN "+length, "MAXLEN = "+length, "MINID "+id, "MINID ~ "+id+" LIMIT "+s.number(),
		"MAXLEN ~ "+length+" LIMIT "+s.number()) + s.references()
}

func (s *script) fields() string {
	return s.pick(" f v", " f v", " f \r\n g ", " f "+strings.Repeat("v", s.IntN(2)*s.IntN(20_000)))
}

func (s *script) add(key string) string {
	s.top += s.IntN(2)
	id := s.pick(fmt.Sprint(futureMs+s.top, "-*"), fmt.Sprint(futureMs+s.top, "-*"), s.id())
	return "XADD " + key + s.pick("", "", "", "", "", "", " NOMKSTREAM", " "+s.trim()) + " " + id + s.fields()
}

func (s *script) onEntries(key string) string {
	low, high := s.span()
	count := s.maybe("COUNT " + s.number())
	return s.pick(
		"XRANGE "+key+" "+low+" "+high+count,
		"XREVRANGE "+key+" "+high+" "+low+count,
		"XREAD"+count+" STREAMS "+key+" "+s.pick("0", "$", "+", s.id()),
		s.pick("XLEN ", "TYPE ", "EXISTS ")+key,
		"XDEL "+key+s.pick(s.idList(), s.idList(), s.run()),
		"XDELEX "+key+s.references()+s.countedIDs(),
		s.pick("XTRIM "+key+" "+s.trim(), "XINFO STREAM "+key),
		s.pick("XINFO GROUPS "+key, "XINFO STREAM "+key+" FULL"+count),
	)
}

func (s *script) onGroup(key string) string {
	target := key + " " + s.group()
	low, high := s.span()
	position := " " + s.pick("0", "0", "$", s.id()) + s.pick("", "", " ENTRIESREAD "+s.number())
	read := "XREADGROUP GROUP " + s.group() + " " + s.consumer() + s.maybe("COUNT "+s.number()) + s.pick("", "", "", " NOACK")
	claim := s.maybe("FORCE") + s.maybe("JUSTID") + s.maybe(s.pick("IDLE 7200000", "TIME 5", "RETRYCOUNT 7", "LASTID "+s.id()))
	return s.pick(
		read+" STREAMS "+key+" >",
		read+" STREAMS "+key+" >",
		read+" STREAMS "+key+" "+s.pick("0", s.id()),
		"XACK "+target+s.pick(s.idList(), s.run()),
		"XACKDEL "+target+s.references()+s.countedIDs(),
		"XCLAIM "+target+" "+s.consumer()+" "+s.idle()+s.pick(s.idList(), s.run())+claim,
		"XAUTOCLAIM "+target+" "+s.consumer()+" "+s.idle()+" "+low+s.maybe("COUNT "+s.positive())+s.maybe("JUSTID"),
		"XPENDING "+target+s.pick("", s.maybe("IDLE "+s.idle())+" "+low+" "+high+" "+s.number()+s.maybe(s.consumer())),
		"XGROUP CREATE "+target+position,
		s.pick("XINFO CONSUMERS "+target, "XGROUP CREATECONSUMER "+target+" "+s.consumer()),
		s.pick("XGROUP SETID "+target+position, "XGROUP DELCONSUMER "+target+" "+s.consumer(),
			s.pick("XGROUP DESTROY "+target, "XINFO GROUPS "+key)),
	)
}

func (s *script) one(key string) string {
	switch n := s.IntN(10); {
	case n < 3:
		return s.add(key)
	case n < 5:
		return s.onEntries(key)
	}
	return s.onGroup(key)
}

// next returns one or more commands, to be sent together.
func (s *script) next() []string {
	key := s.key()
	ensure := fmt.Sprintf("XADD %s %d-* f v", key, futureMs+s.top)
	switch s.IntN(60) {
	case 0:
		s.top++
		var burst []string
		for i := range s.IntN(300) {
			burst = append(burst, fmt.Sprintf("XADD %s %d-* n %d", key, futureMs+s.top, i))
		}
		return append(burst, ensure)
	case 1, 2:
		return []string{ensure, "MULTI", s.one(key), "PING", s.one(key), s.one(key), s.pick("EXEC", "EXEC", "DISCARD")}
	case 3, 4:
		producer := s.pick("p", "q")
		token := s.pick("", " IDMPAUTO "+producer, " IDMP "+producer+" "+s.pick("1", "2", "3"))
		return []string{ensure, "XADD " + key + token + " *" + s.pick(" a 1 b 2", " b 2 a 1", " a 2")}
	case 5:
		return []string{s.pick("XREAD COUNT 3 STREAMS a b\xff "+s.id()+" "+s.pick("0", "+", "$"),
			"XREADGROUP GROUP g x COUNT 3 STREAMS a b\xff "+s.pick("0 >", "> >"))}
	case 6:
		return []string{s.pick("XSETID "+key+" "+s.id()+s.maybe("ENTRIESADDED "+s.number())+s.maybe("MAXDELETEDID "+s.id()),
			s.pick("DEL ", "EXISTS a ", "XGROUP CREATE ")+key, "DBSIZE", "XGROUP CREATE "+key+" g $ MKSTREAM",
			"XCFGSET "+key+" IDMP-MAXSIZE "+s.pick("1", "2", "100"))}
	}
	return []string{s.one(key)}
}

// pipeline returns a random number of commands.
func (s *script) pipeline() (lines []string) {
	for range 1 + s.IntN(2)*s.IntN(12) {
		lines = append(lines, s.next()...)
	}
	return lines
}

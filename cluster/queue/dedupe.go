package queue

import (
	"crypto/sha256"
	"slices"
)

// dedupeHeader describes the memory of idempotent additions. A token counts for
// durationMs, and while it is among its producer's latest maxSize.
type dedupeHeader struct {
	durationMs, maxSize int64
	producers, tracked  int64
	added, duplicates   int64
	// The age records numbered [oldest, next) exist. None expires before dueMs.
	oldest, next uint64
	dueMs        int64
}

var defaultDedupe = dedupeHeader{durationMs: 100_000, maxSize: 100} // Redis's defaults.

func (d *dedupeHeader) code(c *codec) {
	c.ints(&d.durationMs, &d.maxSize, &d.producers, &d.tracked, &d.added, &d.duplicates, &d.dueMs)
	c.uint(&d.oldest)
	c.uint(&d.next)
}

// producerRecord counts a producer's additions, and how many of them have an age record.
type producerRecord struct{ added, kept int64 }

func (p *producerRecord) code(c *codec) { c.ints(&p.added, &p.kept) }

type tokenRecord struct {
	id        ID
	expiresMs int64
	// ordinal is the producer's count of additions, this one included.
	ordinal int64
	// age is the number of the age record that will delete this one.
	age uint64
}

func (t *tokenRecord) code(c *codec) {
	c.ids(&t.id)
	c.ints(&t.expiresMs, &t.ordinal)
	c.uint(&t.age)
}

type ageRecord struct {
	producer, token []byte
	expiresMs       int64
}

func (a *ageRecord) code(c *codec) {
	c.bytes(&a.producer)
	c.bytes(&a.token)
	c.ints(&a.expiresMs)
}

// Digest shortens a producer's name or a token for Command.Producer and Command.Token.
func Digest(value []byte) []byte {
	sum := sha256.Sum256(value)
	return sum[:16]
}

func producerKey(producer []byte) []byte { return slices.Concat([]byte(producerPrefix), producer) }

func tokenKey(producer, token []byte) []byte {
	return slices.Concat([]byte(tokensPrefix), producer, token)
}

func (w *work) findDuplicate() (ID, bool) {
	c, d := &w.command, &w.header.dedupe
	var token tokenRecord
	var producer producerRecord
	found := load(w.state, tokenKey(c.Producer, c.Token), &token) && w.nowMs < token.expiresMs &&
		load(w.state, producerKey(c.Producer), &producer) && producer.added-token.ordinal < d.maxSize
	if found {
		d.duplicates++
	}
	return token.id, found
}

func (w *work) remember(id ID) {
	c, d := &w.command, &w.header.dedupe
	var producer producerRecord
	if !load(w.state, producerKey(c.Producer), &producer) {
		d.producers++
	}
	producer.added++
	if producer.kept++; producer.kept <= d.maxSize {
		d.tracked++
	}
	expiresMs := w.nowMs + d.durationMs
	w.state.Set(producerKey(c.Producer), encode(&producer))
	w.state.Set(tokenKey(c.Producer, c.Token), encode(&tokenRecord{id, expiresMs, producer.added, d.next}))
	w.state.Set(numberKey(agesPrefix, d.next), encode(&ageRecord{c.Producer, c.Token, expiresMs}))
	d.next++
	d.added++
}

// forgetExpired frees a few expired tokens: more than one command can add, so that it keeps up.
func (w *work) forgetExpired() {
	const atOnce = 4
	d := &w.header.dedupe
	for i := 0; i < atOnce && d.oldest < d.next && w.nowMs >= d.dueMs; i++ {
		var age ageRecord
		if key := numberKey(agesPrefix, d.oldest); !load(w.state, key, &age) {
			corrupt(w.state, "idempotent ID", key)
			return
		}
		if d.dueMs = age.expiresMs; w.nowMs >= d.dueMs {
			w.forget(age)
		}
	}
}

func (w *work) forget(age ageRecord) {
	d := &w.header.dedupe
	var token tokenRecord
	if key := tokenKey(age.producer, age.token); load(w.state, key, &token) && token.age == d.oldest {
		w.state.Delete(key)
	}
	w.state.Delete(numberKey(agesPrefix, d.oldest))
	d.oldest++

	var producer producerRecord
	key := producerKey(age.producer)
	load(w.state, key, &producer)
	if producer.kept <= d.maxSize {
		d.tracked--
	}
	if producer.kept--; producer.kept > 0 {
		w.state.Set(key, encode(&producer))
	} else {
		w.state.Delete(key)
		d.producers--
	}
}

// configure changes the settings that are not zero. As in Redis, a change forgets every token.
func (w *work) configure() {
	c, d := &w.command, &w.header.dedupe
	before := *d
	if c.TimeMs > 0 {
		d.durationMs = c.TimeMs
	}
	if c.Length > 0 {
		d.maxSize = c.Length
	}
	if *d != before && d.oldest < d.next {
		w.state.DeleteRange([]byte(dedupePrefix), prefixEnd(dedupePrefix))
		d.producers, d.tracked, d.oldest, d.dueMs = 0, 0, d.next, 0
	}
	w.out.Status("OK")
}

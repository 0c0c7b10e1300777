package queue

import "encoding/binary"

// codec writes or reads a sequence of fields, so that one function describes a
// format in both directions. Bytes that it reads alias its input.
type codec struct {
	data    []byte
	reading bool
	failed  bool
}

// record is a value with a binary form.
type record interface{ code(c *codec) }

func encode(r record) []byte {
	c := codec{data: make([]byte, 0, 96)}
	r.code(&c)
	return c.data
}

func decode(data []byte, r record) bool {
	c := codec{data: data, reading: true}
	r.code(&c)
	return c.finished()
}

func (c *codec) finished() bool { return !c.failed && len(c.data) == 0 }

func (c *codec) fail() { c.failed, c.data = true, nil }

func (c *codec) uint(v *uint64) {
	if !c.reading {
		c.data = binary.AppendUvarint(c.data, *v)
		return
	}
	value, size := binary.Uvarint(c.data)
	if size <= 0 {
		c.fail()
		return
	}
	*v, c.data = value, c.data[size:]
}

// ints codes signed numbers, zigzagged so that -1 is as short as 1.
func (c *codec) ints(values ...*int64) {
	for _, v := range values {
		zigzag := uint64(*v<<1) ^ uint64(*v>>63)
		c.uint(&zigzag)
		*v = int64(zigzag>>1) ^ -int64(zigzag&1)
	}
}

func (c *codec) ids(values ...*ID) {
	for _, id := range values {
		c.uint(&id.Ms)
		c.uint(&id.Sequence)
	}
}

// length codes how many things follow, each of which takes a byte at least.
func (c *codec) length(n int) int {
	value := uint64(n)
	c.uint(&value)
	if c.reading && value > uint64(len(c.data)) {
		c.fail()
		return 0
	}
	return int(value)
}

func (c *codec) bytes(v *[]byte) {
	n := c.length(len(*v))
	if c.reading {
		*v, c.data = c.data[:n:n], c.data[n:]
	} else {
		c.data = append(c.data, *v...)
	}
}

// text leaves *v alone when it already has the value read, which saves an allocation.
func (c *codec) text(v *string) {
	if !c.reading {
		c.length(len(*v))
		c.data = append(c.data, *v...)
		return
	}
	var value []byte
	c.bytes(&value)
	if *v != string(value) {
		*v = string(value)
	}
}

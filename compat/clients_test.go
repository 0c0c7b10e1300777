package compat

import (
	"bufio"
	"errors"
	"fmt"
	"net"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/ThreeDotsLabs/watermill-redisstream/pkg/redisstream"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
)

// messages are numbered from 0, and published one by one.
const messages = 1000

func inOrder(got string, want int) error {
	if got != strconv.Itoa(want) {
		return fmt.Errorf("message %q came in place of %d", got, want)
	}
	return nil
}

// each takes a step for every message, and stops at the first error.
func each(step func(n int) error) func() error {
	return func() (err error) {
		for n := 0; n < messages && err == nil; n++ {
			err = step(n)
		}
		return err
	}
}

func TestGoRedis(t *testing.T) {
	c, ctx := startCluster(t), t.Context()
	client := connect(t, c.address)
	c.across(messages, each(func(n int) error {
		return client.XAdd(ctx, &redis.XAddArgs{Stream: stream, Values: []string{"n", strconv.Itoa(n)}}).Err()
	}), each(func(n int) error {
		read, err := client.XReadGroup(ctx, &redis.XReadGroupArgs{Group: group, Consumer: "c", Streams: []string{stream, ">"}, Count: 1}).Result()
		if err != nil {
			return err
		}
		got := read[0].Messages[0]
		return errors.Join(inOrder(fmt.Sprint(got.Values["n"]), n), client.XAck(ctx, stream, group, got.ID).Err())
	}))
}

func TestWatermill(t *testing.T) {
	c := startCluster(t)
	publisher, err := redisstream.NewPublisher(redisstream.PublisherConfig{Client: connect(t, c.address)}, nil)
	require.NoError(t, err)
	subscriber, err := redisstream.NewSubscriber(redisstream.SubscriberConfig{Client: connect(t, c.address), ConsumerGroup: group}, nil)
	require.NoError(t, err)
	defer func() { require.NoError(t, errors.Join(publisher.Close(), subscriber.Close())) }()
	received, err := subscriber.Subscribe(t.Context(), stream)
	require.NoError(t, err)
	c.across(messages, each(func(n int) error {
		return publisher.Publish(stream, message.NewMessage(strconv.Itoa(n), []byte("payload")))
	}), each(func(n int) error {
		got, open := <-received
		if !open {
			return errors.New("the subscription ended")
		}
		got.Ack()
		return inOrder(got.UUID, n)
	}))
}

// tool is one of Redis's own programs, pointed at the cluster.
func (c *cluster) tool(name string, args ...string) *exec.Cmd {
	host, port, _ := net.SplitHostPort(c.address)
	return exec.CommandContext(c.t.Context(), name, append([]string{"-h", host, "-p", port}, args...)...)
}

func run(command *exec.Cmd) func() error {
	return func() error {
		if output, err := command.CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %w\n%s", command, err, output)
		}
		return nil
	}
}

// session keeps one redis-cli open, and returns a way to type a command and read that many lines.
func (c *cluster) session() func(command string, lines int) ([]string, error) {
	cli := c.tool("redis-cli")
	in, inErr := cli.StdinPipe()
	out, outErr := cli.StdoutPipe()
	require.NoError(c.t, errors.Join(inErr, outErr, cli.Start()))
	c.t.Cleanup(func() { _ = cli.Wait() })
	printed := bufio.NewScanner(out)
	return func(command string, lines int) (reply []string, err error) {
		for _, err = fmt.Fprintln(in, command); err == nil && len(reply) < lines; reply = append(reply, printed.Text()) {
			if !printed.Scan() || strings.Contains(printed.Text(), " ") { // Only errors have several words.
				err = fmt.Errorf("%s: %q", command, printed.Text())
			}
		}
		return reply, err
	}
}

func TestRedisCLI(t *testing.T) {
	c := startCluster(t)
	publish, consume := c.session(), c.session()
	c.across(messages, each(func(n int) error {
		_, err := publish(fmt.Sprintf("XADD %s * n %d", stream, n), 1)
		return err
	}), each(func(n int) error {
		reply, err := consume(fmt.Sprintf("XREADGROUP GROUP %s c COUNT 1 BLOCK 0 STREAMS %s >", group, stream), 4)
		if err != nil {
			return err
		}
		_, err = consume(fmt.Sprintf("XACK %s %s %s", stream, group, reply[1]), 1)
		return errors.Join(err, inOrder(reply[3], n))
	}))
}

// redis-benchmark exits 1 at any error reply. It cannot pass an ID on, so it reads with NOACK.
func TestRedisBenchmark(t *testing.T) {
	const requests = 100_000 // Its default.
	c := startCluster(t)
	c.across(requests, run(c.tool("redis-benchmark", "XADD", stream, "*", "n", "1")),
		run(c.tool("redis-benchmark", "XREADGROUP", "GROUP", group, "c", "COUNT", "1", "BLOCK", "0", "NOACK", "STREAMS", stream, ">")))
}

func TestNode(t *testing.T) {
	for _, library := range []string{"ioredis", "node-redis"} {
		t.Run(library, func(t *testing.T) {
			c := startCluster(t)
			c.across(messages, run(exec.CommandContext(t.Context(), "node", library+".js", "redis://"+c.address, stream, group, strconv.Itoa(messages))))
		})
	}
}

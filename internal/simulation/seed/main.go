// Seed runs one simulation and prints its report. It works only as package runner builds and starts it.
package main

import (
	crypto "crypto/rand"
	"encoding/json"
	"flag"
	"io"
	"math/rand/v2"
	"os"
	"testing"
	"testing/synctest"

	"github.com/redis/go-redis/v9/logging"
	"go.temporal.io/sdk/worker"

	"github.com/requorum/requorum/internal/simulation"
)

func main() {
	seed := flag.Uint64("seed", 1, "the seed")
	trace := flag.Bool("trace", false, "tell the story on standard error")
	crypto.Reader = rand.NewChaCha8([32]byte{}) // Raft draws its election jitter there.
	logging.Disable()
	worker.SetBinaryChecksum("simulation") // Or the SDK would hash the whole program.
	// A bubble of simulated time can be had only inside a test.
	testing.Main(nil, []testing.InternalTest{{Name: "Seed", F: func(t *testing.T) {
		var story io.Writer
		if *trace {
			story = os.Stderr
		}
		synctest.Test(t, func(t *testing.T) {
			if err := json.NewEncoder(os.Stdout).Encode(simulation.Run(simulation.Seed(*seed), story)); err != nil {
				t.Fatal(err)
			}
			os.Exit(0) // Crashed nodes leave goroutines behind, which a bubble would wait for.
		})
	}}}, nil, nil)
}

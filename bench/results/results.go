// Package results names what the benchmark measures, and keeps the measurements in a file.
package results

import (
	"encoding/json"
	"fmt"
	"math"
	"os"
	"slices"
	"time"

	"github.com/google/renameio/v2"
)

const formatVersion = 1

// Subject is the system whose ratios to the others are reported.
const Subject = "Requorum"

// Outcome is how a step ended.
type Outcome string

// The outcomes.
const (
	Measured Outcome = "measured"
	// HitLimit means that the step was cut short. If it is timed, the value is how long it had run.
	HitLimit      Outcome = "hit the limit"
	Failed        Outcome = "failed"
	NotReached    Outcome = "not reached"
	LostMessages  Outcome = "LOST MESSAGES"
	NotApplicable Outcome = "does not apply"
)

// Sample is one run of one row on one system.
type Sample struct {
	Row string `json:"row"`
	// Queues is 0 in suites that have one size.
	Queues  int     `json:"queues,omitempty"`
	System  string  `json:"system"`
	Outcome Outcome `json:"outcome"`
	Value   float64 `json:"value"`
	// Checked counts the acknowledged messages that were looked for afterwards.
	Checked int    `json:"checked,omitempty"`
	Note    string `json:"note,omitempty"`
}

// File is all that one command measured.
type File struct {
	Version int       `json:"version"`
	Began   time.Time `json:"began"`
	Command string    `json:"command"`
	Machine string    `json:"machine"`
	// Systems has the name and version of each.
	Systems []string `json:"systems"`
	Samples []Sample `json:"samples"`
}

// Write replaces the file at once, so that a reader never sees half of it.
func (f File) Write(path string) error {
	f.Version = formatVersion
	encoded, err := json.MarshalIndent(f, "", "  ")
	if err != nil {
		return err
	}
	return renameio.WriteFile(path, append(encoded, '\n'), 0o644)
}

// Read reads what Write wrote.
func Read(path string) (file File, err error) {
	encoded, err := os.ReadFile(path)
	if err != nil {
		return File{}, err
	}
	if err := json.Unmarshal(encoded, &file); err != nil {
		return File{}, fmt.Errorf("%s is not a results file: %w", path, err)
	}
	if file.Version != formatVersion {
		return File{}, fmt.Errorf("%s has version %d, and this program reads version %d", path, file.Version, formatVersion)
	}
	return file, nil
}

// Median is the middle value, or the mean of the middle two. There must be one.
func Median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// P99 is the least value that 99% of them do not exceed. There must be one.
func P99(values []float64) float64 {
	return slices.Sorted(slices.Values(values))[int(math.Ceil(float64(len(values)*99)/100))-1]
}

package cli

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/requorum/requorum/cluster/api"
)

// retentionDocument is part of a policy. Zero is no limit.
type retentionDocument struct {
	MaxLength int64    `json:"max_length"`
	MaxBytes  byteSize `json:"max_bytes"`
	MaxAgeMs  age      `json:"max_age_ms"`
}

// age is a flag's duration, in milliseconds.
type age int64

func (a *age) Set(text string) error {
	duration, err := time.ParseDuration(text)
	if err != nil || duration != 0 && duration < time.Millisecond {
		return errors.New("give a duration such as 90s, 30m or 168h")
	}
	*a = age(duration.Milliseconds())
	return nil
}

func (a *age) String() string {
	if *a == 0 {
		return "0"
	}
	return (time.Duration(*a) * time.Millisecond).String()
}

func (*age) Type() string { return "duration" }

func (d *retentionDocument) addFlags(flags *pflag.FlagSet) {
	flags.Int64Var(&d.MaxLength, "max-length", 0, "drop the oldest entries beyond this `number`, read or not")
	flags.Var(&d.MaxBytes, "max-bytes", "drop the oldest entries beyond this size, read or not")
	flags.Var(&d.MaxAgeMs, "max-age", "drop entries that were added longer ago than this, read or not")
}

func documentRetention(r *api.Retention) retentionDocument {
	return retentionDocument{r.GetMaxLength(), byteSize(r.GetMaxBytes()), age(r.GetMaxAgeMs())}
}

func (d retentionDocument) retention() *api.Retention {
	if d == (retentionDocument{}) {
		return nil
	}
	return &api.Retention{MaxLength: d.MaxLength, MaxBytes: int64(d.MaxBytes), MaxAgeMs: int64(d.MaxAgeMs)}
}

func (d retentionDocument) keeps() string {
	var limits []string
	if d.MaxLength > 0 {
		limits = append(limits, countEntries(int(d.MaxLength)))
	}
	if d.MaxBytes > 0 {
		limits = append(limits, d.MaxBytes.String())
	}
	if d.MaxAgeMs > 0 {
		limits = append(limits, d.MaxAgeMs.String())
	}
	if len(limits) == 0 {
		return "all"
	}
	return fmt.Sprint("up to ", strings.Join(limits, ", "))
}

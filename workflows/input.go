package workflows

import (
	"encoding/json"
	"errors"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/requorum/requorum/activities"
	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/plan"
)

// maxTextBytes bounds each text in an input, such as who approved a run and why, which every node stores.
const maxTextBytes = 1024

// The fields that each input takes.
var (
	optionFields   = []string{"cluster", "dry_run", "max_concurrency", "max_rate"}
	recoverFields  = slices.Concat([]string{"dead_nodes", "dead_zone", "pattern", "reason"}, optionFields)
	statusFields   = []string{"cluster", "max_concurrency"}
	approvalFields = []string{"digest", "who", "accept_loss", "only_lossless", "confirm_powered_off", "recreate_lost"}
	limitFields    = []string{"max_concurrency", "max_rate"}
	orderFields    = map[plan.Verb][]string{
		plan.Shrink: {"node", "to_target"}, plan.Grow: {"node", "pattern", "to_size"}, plan.Replace: {"node", "with"},
	}
)

// decode reads one JSON object that has only those fields. A refusal names the field at fault.
func decode[Input any](raw json.RawMessage, fields []string) (input Input, err error) {
	if len(raw) == 0 {
		return input, nil
	}
	var given map[string]json.RawMessage
	if json.Unmarshal(raw, &given) != nil {
		return input, activities.Refusef("the input must be one JSON object; its fields are %s", strings.Join(fields, ", "))
	}
	for _, field := range slices.Sorted(maps.Keys(given)) {
		if !slices.Contains(fields, field) {
			return input, activities.Refusef("unknown field %.60q; the fields are %s", field, strings.Join(fields, ", "))
		}
		if text := ""; json.Unmarshal(given[field], &text) == nil && len(text) > maxTextBytes {
			return input, activities.Refusef("%q may have at most %d bytes", field, maxTextBytes)
		}
	}
	err = json.Unmarshal(raw, &input)
	if mismatch, is := errors.AsType[*json.UnmarshalTypeError](err); is {
		field := mismatch.Field[strings.LastIndex(mismatch.Field, ".")+1:] // Embedded structs come first.
		return input, activities.Refusef("%q takes %s, not this %.60s", field, kindsInWords[mismatch.Type.Kind()], mismatch.Value)
	}
	return input, err
}

var kindsInWords = map[reflect.Kind]string{
	reflect.Bool: "true or false", reflect.Int: "a whole number", reflect.Uint64: "a whole number of bytes",
	reflect.String: "text in quotes", reflect.Slice: `a list such as ["n1", "n2"]`,
}

func decodeRecovery(raw json.RawMessage) (RecoverInput, error) {
	input, err := decode[RecoverInput](raw, recoverFields)
	if err == nil && slices.ContainsFunc(input.DeadNodes, func(node string) bool { return node == "" || len(node) > maxTextBytes }) {
		err = activities.Refusef(`each name in "dead_nodes" must have from 1 to %d bytes`, maxTextBytes)
	}
	return input, err
}

func decodeReshaping(raw json.RawMessage, verb plan.Verb) (ReshapeInput, error) {
	input, err := decode[ReshapeInput](raw, slices.Concat(orderFields[verb], []string{"await_approval"}, optionFields))
	if err != nil {
		return input, err
	}
	switch err := input.Validate(verb); {
	case err == nil:
		return input, nil
	case verb == plan.Shrink:
		return input, activities.Refusef(`Shrink takes either "node" or "to_target": true`)
	case verb == plan.Replace:
		return input, activities.Refusef(`Replace needs "node", the node to replace`)
	case input.ToSize != 0:
		return input, activities.Refusef(`"to_size" must be from 1 to %d, not %d`, api.MaxGroupSize, input.ToSize)
	default:
		return input, activities.Refusef("%s", err)
	}
}

var flagName = regexp.MustCompile(`--[a-z-]+`)

// flagsAsFields rewords a text about consents for those who write JSON: --accept-loss becomes "accept_loss": true.
func flagsAsFields(text string) string {
	return flagName.ReplaceAllStringFunc(text, func(flag string) string {
		return `"` + strings.ReplaceAll(strings.TrimPrefix(flag, "--"), "-", "_") + `": true`
	})
}

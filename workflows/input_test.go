package workflows

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/temporal"

	"github.com/requorum/requorum/activities"
	"github.com/requorum/requorum/cluster/plan"
)

func jsonFields[Input any]() (fields []string) {
	for _, field := range reflect.VisibleFields(reflect.TypeFor[Input]()) {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" {
			fields = append(fields, name)
		}
	}
	return fields
}

func TestTheListsOfFieldsMatchTheInputs(t *testing.T) {
	require.ElementsMatch(t, jsonFields[RecoverInput](), recoverFields)
	require.ElementsMatch(t, jsonFields[activities.Scope](), statusFields)
	require.ElementsMatch(t, jsonFields[Approval](), approvalFields)
	require.ElementsMatch(t, jsonFields[LimitChange](), limitFields)
	ordered := slices.Concat(orderFields[plan.Shrink], orderFields[plan.Grow], orderFields[plan.Replace])
	require.ElementsMatch(t, jsonFields[plan.Order](), slices.Compact(slices.Sorted(slices.Values(ordered))))
}

func FuzzInputIsTakenOrRefusedBriefly(f *testing.F) {
	for _, seed := range []string{`{}`, `null`, `{"dead_nodes": [{}]}`, `{"to_size": 1e99}`, `{"node": "a", "node": 1}`, `{"max_rate": -1}`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, raw []byte) {
		_, recoveryErr := decodeRecovery(raw)
		_, growErr := decodeReshaping(raw, plan.Grow)
		for _, err := range []error{recoveryErr, growErr} {
			if err != nil {
				require.True(t, temporal.IsApplicationError(err), err)
				require.Less(t, len(err.Error()), 1000)
				require.NotContains(t, err.Error(), "takes , not")
			}
		}
	})
}

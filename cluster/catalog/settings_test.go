package catalog

import (
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/requorum/requorum/cluster/api"
)

func TestPatchSettings_AnyPatch_ChangesOnlyItsFields(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		patch := &api.ReconcileSettingsPatch{
			Enabled: rapid.Ptr(rapid.Bool(), true).Draw(t, "enabled"), AutoRemove: rapid.Ptr(rapid.Bool(), true).Draw(t, "auto_remove"),
			IntervalMs: rapid.Ptr(rapid.Int64(), true).Draw(t, "interval"), TriggerIntervalMs: rapid.Ptr(rapid.Int64(), true).Draw(t, "trigger_interval"),
			TargetGroupSize: rapid.Ptr(rapid.Uint32(), true).Draw(t, "target"), ReplaceAfterMs: rapid.Ptr(rapid.Int64(), true).Draw(t, "replace_after"),
		}
		original := api.DefaultReconcileSettings()
		patched := patchSettings(original, patch).ProtoReflect()
		require.EqualExportedValues(t, api.DefaultReconcileSettings(), original)
		fields := patched.Descriptor().Fields()
		for i := range fields.Len() {
			field := fields.Get(i)
			patchField := patch.ProtoReflect().Descriptor().Fields().ByName(field.Name())
			require.NotNil(t, patchField, "the patch lacks the setting %s", field.Name())
			expected := original.ProtoReflect().Get(field)
			if patch.ProtoReflect().Has(patchField) {
				expected = patch.ProtoReflect().Get(patchField)
			}
			require.Equal(t, expected.Interface(), patched.Get(field).Interface(), field.Name())
		}
	})
}

package recoveryfile_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/recoveryfile"
)

func sample(t testing.TB) (*api.RecoveryRecord, []byte) {
	record := &api.RecoveryRecord{Store: 1, Replica: &api.Replica{Group: 2, Id: 3, Name: "q"}, Progress: &api.Progress{Applied: 4}}
	file, err := recoveryfile.Encode(record)
	require.NoError(t, err)
	return record, file
}

func TestEveryCutAndEveryFlippedBitIsNoticed(t *testing.T) {
	record, file := sample(t)
	got, err := recoveryfile.Decode(append(slices.Clone(file), "the end of a longer file"...))
	require.NoError(t, err)
	require.True(t, proto.Equal(record, got))
	for i := range file {
		_, err := recoveryfile.Decode(file[:i])
		require.Error(t, err)
		for bit := range 8 {
			flipped := slices.Clone(file)
			flipped[i] ^= 1 << bit
			_, err := recoveryfile.Decode(flipped)
			require.Error(t, err)
		}
	}
}

func FuzzDecode(f *testing.F) {
	_, file := sample(f)
	f.Add(file)
	f.Fuzz(func(t *testing.T, file []byte) {
		if record, err := recoveryfile.Decode(file); err == nil {
			require.NotNil(t, record.Replica)
			require.NotNil(t, record.Progress)
		}
	})
}

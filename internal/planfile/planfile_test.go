package planfile

import (
	"bytes"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/plan"
)

var seats = api.Pack(
	api.Member{Replica: 11, Node: 1, Store: 1, Role: api.Voter},
	api.Member{Replica: 12, Node: 2, Store: 2, Role: api.Voter},
	api.Member{Replica: 13, Node: 3, Store: 3, Role: api.Voter},
)

// stopped is what one of three stopped nodes holds of one queue.
func stopped(id api.NodeID, lastIndex uint64) Info {
	head := &api.Head{Epoch: 1, Streams: api.DefaultReconcileSettings()}
	for member := range seats.All() {
		head.Nodes = append(head.Nodes, &api.Node{Id: member.Node, Name: "n" + member.Node.String()[15:], Stores: []api.StoreID{member.Store}})
	}
	member, _ := seats.On(id)
	report := func(group api.GroupID) *api.Report {
		return &api.Report{
			Group: group, Replica: member.Replica, Store: member.Store, Epoch: 1, ConfigIndex: 1, Members: seats,
			LastIndex: lastIndex, Applied: lastIndex, Mark: &api.Mark{LastMs: lastIndex, WrittenMs: 5},
		}
	}
	status := &api.NodeStatus{Cluster: 7, Node: head.Node(id), Head: head, Catalog: report(api.CatalogGroup), Stores: []*api.StoreStatus{{Id: member.Store}}}
	return Info{Created: time.Unix(int64(lastIndex), 0), Survey: &plan.Survey{
		Cluster: 7,
		Catalog: plan.Catalog{Head: head, Applied: lastIndex, Queues: []*api.Queue{{Id: 20, Name: "q\xff<", Epoch: 1, ConfigIndex: 1, Members: seats}}},
		Answers: []*plan.Answer{{Status: status, Replicas: []*api.Report{report(20)}, Offline: true}},
	}}
}

func planOf(t testing.TB, infos ...Info) []byte {
	recovery, err := Merge(infos, []api.NodeID{2, 3}).Recover(plan.Disaster{DeadNodes: []string{"n2", "n3"}}, 0)
	require.NoError(t, err)
	content, err := NewPlan(recovery, time.Unix(1, 0)).Encode()
	require.NoError(t, err)
	return content
}

func TestAPlanIsRefusedByCause(t *testing.T) {
	content := string(planOf(t, stopped(1, 10)))
	info, err := stopped(1, 10).Encode()
	require.NoError(t, err)
	for name, c := range map[string]struct {
		content string
		cause   error
	}{
		"as written":        {content, nil},
		"from Windows":      {"\ufeff\r\n" + strings.ReplaceAll(content, "\n", "\r\n\r\n"), nil},
		"empty":             {"", ErrTruncated},
		"a better verdict":  {strings.ReplaceAll(content, `"unproven"`, `"lossless"`), ErrEdited},
		"another last ID":   {strings.ReplaceAll(content, `"10-0"`, `"11-0"`), ErrEdited},
		"a new field":       {strings.Replace(content, `"digest"`, `"note": 1, "digest"`, 1), ErrEdited},
		"twice over":        {content + content, ErrEdited},
		"a later version":   {strings.Replace(content, `"version": 1`, `"note": 1, "version": 2`, 1), ErrNewer},
		"an info file":      {string(info), ErrWrongKind},
		"some other object": {`{"a": 1}`, ErrWrongKind},
	} {
		_, err := ReadPlan(strings.NewReader(c.content))
		require.ErrorIs(t, err, c.cause, name)
	}
	for end := range len(strings.TrimSpace(content)) {
		_, err := ReadPlan(strings.NewReader(content[:end]))
		require.ErrorIs(t, err, ErrTruncated, "cut at %d", end)
	}
}

func TestInfoGivesTheSamePlanAfterARoundTrip(t *testing.T) {
	content, err := stopped(1, 10).Encode()
	require.NoError(t, err)
	read, err := ReadInfo(bytes.NewReader(content))
	require.NoError(t, err)
	require.Equal(t, planOf(t, stopped(1, 10)), planOf(t, read))
}

func TestMergeTakesTheLatestOfANodeAndNothingOfTheDead(t *testing.T) {
	require.Equal(t, planOf(t, stopped(1, 12)), planOf(t, stopped(1, 10), stopped(2, 99), stopped(1, 12)))
	require.EqualValues(t, 12, Merge([]Info{stopped(2, 99), stopped(1, 12)}, []api.NodeID{2}).Catalog.Applied)
}

func FuzzRead(f *testing.F) {
	info, err := stopped(1, 10).Encode()
	require.NoError(f, err)
	f.Add(info)
	f.Add(planOf(f, stopped(1, 10)))
	f.Fuzz(func(t *testing.T, content []byte) {
		if file, err := ReadPlan(bytes.NewReader(content)); err == nil {
			again, err := file.Encode()
			require.NoError(t, err)
			require.Equal(t, planOf(t, stopped(1, 10)), again, "only what was written is accepted")
		}
		if read, err := ReadInfo(bytes.NewReader(content)); err == nil {
			require.Equal(t, planOf(t, stopped(1, 10)), planOf(t, read))
		}
	})
}

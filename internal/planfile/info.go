package planfile

import (
	"errors"
	"fmt"
	"io"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/plan"
)

const infoKind = "requorum recovery info"

// Info is a survey that was collected at some time.
type Info struct {
	Created time.Time
	Survey  *plan.Survey
}

// infoFile holds the Admin service's messages as they came, in protobuf.
type infoFile struct {
	Envelope
	Silences []silence  `json:"silences,omitempty"`
	Nodes    []nodeInfo `json:"nodes"`
	Catalog  []byte     `json:"catalog"`
}

type silence struct {
	Address  string `json:"address"`
	Cause    string `json:"cause"`
	Stranger bool   `json:"stranger,omitempty"`
}

type nodeInfo struct {
	Name     string `json:"name"`
	Offline  bool   `json:"offline,omitempty"`
	Status   []byte `json:"status"`
	Replicas []byte `json:"replicas"`
}

// Encode returns the content of an info file.
func (i Info) Encode() ([]byte, error) {
	var failure error
	pack := func(message proto.Message) []byte {
		packed, err := proto.Marshal(message)
		failure = errors.Join(failure, err)
		return packed
	}
	catalog := i.Survey.Catalog
	file := &infoFile{
		Envelope: Envelope{Version: Version, Kind: infoKind, Cluster: i.Survey.Cluster.String(), Created: i.Created.UTC()},
		Catalog:  pack(&api.CatalogPart{Head: catalog.Head, Applied: catalog.Applied, Queues: catalog.Queues, Deleted: catalog.Deleted, StorePositions: catalog.StorePositions}),
	}
	for _, s := range i.Survey.Silences {
		file.Silences = append(file.Silences, silence{plan.Text(s.Address), plan.Text(s.Cause), s.Stranger})
	}
	for _, answer := range i.Survey.Answers {
		file.Nodes = append(file.Nodes, nodeInfo{
			Name: answer.Status.GetNode().GetName(), Offline: answer.Offline, Status: pack(answer.Status),
			Replicas: pack(&api.SurveyPart{Replicas: answer.Replicas, Quarantined: answer.Quarantined, Deleted: answer.Deleted}),
		})
	}
	if failure != nil {
		return nil, failure
	}
	return encode(file)
}

// ReadInfo reads and checks an info file.
func ReadInfo(in io.Reader) (Info, error) {
	var file infoFile
	if err := decode(in, infoKind, &file); err != nil {
		return Info{}, err
	}
	cluster, err := api.ParseID[api.ClusterID](file.Cluster)
	survey, catalog := &plan.Survey{Cluster: cluster}, new(api.CatalogPart)
	err = errors.Join(err, proto.Unmarshal(file.Catalog, catalog))
	survey.Catalog.Add(catalog)
	for _, s := range file.Silences {
		survey.Silences = append(survey.Silences, plan.Silence(s))
	}
	for _, node := range file.Nodes {
		answer, part := &plan.Answer{Status: new(api.NodeStatus), Offline: node.Offline}, new(api.SurveyPart)
		err = errors.Join(err, proto.Unmarshal(node.Status, answer.Status), proto.Unmarshal(node.Replicas, part))
		if answer.Add(part); answer.Status.Node == nil {
			err = errors.Join(err, errors.New("a node has no identity"))
		}
		survey.Answers = append(survey.Answers, answer)
	}
	if err != nil {
		return Info{}, fmt.Errorf("%w: %w", ErrEdited, err)
	}
	return Info{Created: file.Created, Survey: survey}, nil
}

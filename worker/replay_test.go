package worker

import (
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.temporal.io/api/history/v1"
	temporal "go.temporal.io/sdk/client"
	"go.temporal.io/sdk/interceptor"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"

	"github.com/requorum/requorum/internal/runtrace"
	"github.com/requorum/requorum/workflows"
)

// histories loads the recorded runs by name. docs/temporal.md says how to record them.
func histories(t *testing.T) map[string]*history.History {
	paths, err := filepath.Glob("testdata/histories/*.json")
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	loaded := map[string]*history.History{}
	for _, path := range paths {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		loaded[filepath.Base(path)], err = temporal.HistoryFromJSON(strings.NewReader(string(text)), temporal.HistoryJSONOptions{})
		require.NoError(t, err, path)
	}
	return loaded
}

func replay(t *testing.T, recorded *history.History, changes ...interceptor.WorkerInterceptor) error {
	quiet := slog.New(slog.DiscardHandler)
	tracing, err := runtrace.NewInterceptor("", quiet)
	require.NoError(t, err)
	replayer, err := worker.NewWorkflowReplayerWithOptions(worker.WorkflowReplayerOptions{
		Interceptors: append([]interceptor.WorkerInterceptor{tracing, &supervisor{}}, changes...), DisableDeadlockDetection: true,
	})
	require.NoError(t, err)
	workflows.Register(replayer)
	var options worker.ReplayWorkflowHistoryOptions
	for _, event := range recorded.Events {
		if afterReset := event.GetWorkflowTaskFailedEventAttributes().GetNewRunId(); afterReset != "" {
			options.OriginalExecution.RunID = afterReset
		}
	}
	return replayer.ReplayWorkflowHistoryWithOptions(quiet, recorded, options)
}

type workflowNames []string

func (names *workflowNames) RegisterWorkflow(function any) {
	name := runtime.FuncForPC(reflect.ValueOf(function).Pointer()).Name()
	*names = append(*names, name[strings.LastIndex(name, ".")+1:])
}

func TestRecordedHistoriesOfEveryWorkflowReplay(t *testing.T) {
	var registered, replayed workflowNames
	workflows.Register(&registered)
	for name, recorded := range histories(t) {
		require.NoError(t, replay(t, recorded), "%s no longer replays, so runs in progress would stall; see docs/temporal.md", name)
		replayed = append(replayed, recorded.Events[0].GetWorkflowExecutionStartedEventAttributes().WorkflowType.Name)
	}
	require.Subset(t, replayed, registered, "a workflow has no recorded history")
}

// edit stands for a change to a workflow's code: it starts something else in place of one of its activities.
type edit struct {
	interceptor.WorkerInterceptorBase
	// ahead counts the activities before that one.
	ahead   int
	instead func(start func(name string) workflow.Future, name string) workflow.Future
}

type editedWorkflow struct {
	interceptor.WorkflowInboundInterceptorBase
	edit *edit
}

type editedCommands struct {
	interceptor.WorkflowOutboundInterceptorBase
	edit *edit
}

func (e *edit) InterceptWorkflow(_ workflow.Context, next interceptor.WorkflowInboundInterceptor) interceptor.WorkflowInboundInterceptor {
	return &editedWorkflow{interceptor.WorkflowInboundInterceptorBase{Next: next}, e}
}

func (w *editedWorkflow) Init(next interceptor.WorkflowOutboundInterceptor) error {
	return w.Next.Init(&editedCommands{interceptor.WorkflowOutboundInterceptorBase{Next: next}, w.edit})
}

func (c *editedCommands) ExecuteActivity(ctx workflow.Context, name string, arguments ...any) workflow.Future {
	start := func(name string) workflow.Future { return c.Next.ExecuteActivity(ctx, name, arguments...) }
	if c.edit.ahead--; c.edit.ahead == -1 {
		return c.edit.instead(start, name)
	}
	return start(name)
}

func TestReplayFailsOnceAnyStepHasChanged(t *testing.T) {
	edits := map[string]func(func(string) workflow.Future, string) workflow.Future{
		"renamed": func(start func(string) workflow.Future, name string) workflow.Future { return start(name + "2") },
		"added": func(start func(string) workflow.Future, name string) workflow.Future {
			start("Extra")
			return start(name)
		},
	}
	for name, recorded := range histories(t) {
		steps := 0
		for _, event := range recorded.Events {
			if event.GetActivityTaskScheduledEventAttributes() == nil {
				continue
			}
			for kind, instead := range edits {
				require.Error(t, replay(t, recorded, &edit{ahead: steps, instead: instead}), "%s replays with step %d %s", name, steps, kind)
			}
			steps++
		}
		require.Positive(t, steps, name)
	}
}

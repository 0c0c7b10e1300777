package cli

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/requorum/requorum/activities"
	"github.com/requorum/requorum/cluster/client"
	"github.com/requorum/requorum/cluster/plan"
	"github.com/requorum/requorum/internal/display"
	"github.com/requorum/requorum/internal/planfile"
	"github.com/requorum/requorum/workflows"
)

func (a *App) makePlanCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "make-plan [FILE…] [--dead-nodes A,B] -o PLAN",
		Short: "Plan a recovery, and change nothing",
		Long: "Plan a recovery from the files of collect-info or, with none, from the nodes themselves.\n" +
			"With no dead nodes named, it proposes the silent ones. It needs neither Temporal nor a quorum.",
		Example: "  requorum recover make-plan info.json --dead-nodes n1,n2 -o plan.json",
	}
	var disaster plan.Disaster
	var options client.SurveyOptions
	addDisasterFlags(cmd, &disaster)
	addConcurrencyFlag(cmd, &options.MaxConcurrency)
	output := addOutputFlag(cmd)
	cmd.RunE = a.withCluster(func(ctx context.Context, cluster *client.Client, files []string) error {
		if err := tidyDisaster(cmd, &disaster); err != nil {
			return err
		}
		infos, err := gatherInfo(ctx, cluster, options, files)
		if err != nil {
			return err
		}
		return a.makePlan(infos, disaster, *output)
	})
	return cmd
}

func gatherInfo(ctx context.Context, cluster *client.Client, options client.SurveyOptions, files []string) ([]planfile.Info, error) {
	if len(files) == 0 {
		survey, err := cluster.Survey(ctx, options)
		return []planfile.Info{{Survey: survey}}, err
	}
	infos := make([]planfile.Info, len(files))
	for i, path := range files {
		var err error
		if infos[i], err = readFile(path, "collect-info", planfile.ReadInfo); err != nil {
			return nil, err
		}
		if first, this := infos[0].Survey.Cluster, infos[i].Survey.Cluster; this != first {
			return nil, fmt.Errorf("%s is refused: %w, %s, than %s, which is from %s", display.Name(path), planfile.ErrCluster, this, display.Name(files[0]), first)
		}
	}
	return infos, nil
}

func (a *App) makePlan(infos []planfile.Info, disaster plan.Disaster, output string) error {
	survey := planfile.Merge(infos, nil)
	if nodes := survey.Nodes(); len(disaster.DeadNodes) == 0 && disaster.DeadZone == "" && len(nodes.Silent()) > 0 {
		disaster.DeadNodes = nodes.Labels(nodes.Silent().IDs())
		a.Notef("No dead nodes were named, so this plan takes the silent ones for dead: %s. Check that they are.", display.Names(disaster.DeadNodes))
	}
	dead, err := survey.Dead(disaster)
	if err != nil {
		return err
	}
	recovery, err := planfile.Merge(infos, dead).Recover(disaster, 0)
	if err != nil {
		return err
	}
	file, summary := planfile.NewPlan(recovery, time.Now()), activities.SummarizeRecovery(recovery)
	if err := writeFile(output, file.Encode); err != nil {
		return err
	}
	err = a.Print(file, func(page *Page) {
		writeSummary(page, summary)
		page.Linef("Wrote %s, which lists every queue. Nothing was changed.", display.Name(output))
		if !summary.Idle && summary.Refusal == "" {
			page.Linef("To go ahead:\n  %s", a.Command(append([]string{"recover", "apply-plan", output}, plan.Consents{}.Missing(summary.Risks)...)...))
		}
	})
	if err == nil && summary.Refusal != "" {
		return fmt.Errorf("the plan cannot be applied: %s", summary.Refusal)
	}
	return err
}

func (a *App) applyPlanCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "apply-plan PLAN",
		Short: "Carry out the plan in a file",
		Long: "Start a recovery of the plan's dead nodes. It surveys the cluster again, and goes ahead only\n" +
			"if it comes to the same survivors and verdicts. The survivors' nodes must be running.",
		Example: "  requorum recover apply-plan plan.json",
		Args:    cobra.ExactArgs(1),
	}
	flags, reason := addRecoveryFlags(cmd)
	cmd.RunE = a.withCluster(func(ctx context.Context, cluster *client.Client, args []string) error {
		file, err := readPlan(ctx, cluster, args[0])
		if err != nil {
			return err
		}
		return launch(ctx, a, cluster, flags, order[workflows.RecoverInput]{
			workflow: "Recover", digest: file.Digest,
			input: func(options workflows.Options) workflows.RecoverInput {
				options.Cluster = file.Cluster
				return workflows.RecoverInput{Disaster: file.Disaster(), Reason: *reason, Options: options}
			},
		})
	})
	return cmd
}

func readPlan(ctx context.Context, cluster *client.Client, path string) (*planfile.Plan, error) {
	return readFile(path, "make-plan", func(in io.Reader) (*planfile.Plan, error) {
		file, err := planfile.ReadPlan(in)
		if err != nil {
			return nil, err
		}
		if id := cluster.Identify(ctx); id != 0 && id.String() != file.Cluster {
			return nil, fmt.Errorf("%w, %s, and --cluster leads to %s", planfile.ErrCluster, file.Cluster, id)
		}
		return file, nil
	})
}

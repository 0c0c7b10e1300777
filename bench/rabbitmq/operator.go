package rabbitmq

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"

	"github.com/requorum/requorum/bench/system"
	"github.com/requorum/requorum/internal/process"
)

// prelude defines Map, which applies a function to a list in that many Erlang processes, and Repair,
// which applies one to the queues that need it until none does. Results come in no order.
const prelude = `
Map = fun(F, Items) ->
	Table = list_to_tuple(Items), Cursor = atomics:new(1, []),
	Work = fun Next(Done) ->
		case atomics:add_get(Cursor, 1, 1) of
			I when I > tuple_size(Table) -> exit({done, Done});
			I -> Next([catch F(element(I, Table)) | Done])
		end
	end,
	Workers = [spawn_monitor(fun() -> Work([]) end) || _ <- lists:seq(1, %d)],
	lists:append([receive {'DOWN', Ref, _, _, Why} -> {done, Done} = Why, Done end || {_, Ref} <- Workers])
end,
Members = fun(Q) -> maps:get(nodes, amqqueue:get_type_state(Q)) end,
Name = fun(Q) -> element(4, amqqueue:get_name(Q)) end,
Server = fun(Q, Node) -> {element(1, amqqueue:get_pid(Q)), Node} end,
Repair = fun Again(Needs, F) ->
	case [Failure || Failure <- Map(F, lists:filter(Needs, rabbit_amqqueue:list())), Failure =/= ok] of
		[] -> ok;
		_ -> timer:sleep(%d), Again(Needs, F)
	end
end,
`

const placementsScript = `
Placements = Map(fun(Q) ->
	case ra_server_proc:state_query(Server(Q, node()), voters, 2000) of
		{ok, Voters, {_, Leader}} -> {Name(Q), #{leader => Leader, members => [Node || {_, Node} <- Voters]}};
		_ -> {Name(Q), #{members => Members(Q)}}
	end
end, rabbit_amqqueue:list()),
ok = file:write_file(%q, rabbit_json:encode(maps:from_list(Placements))).`

const shrinkScript = `
Gone = '%s',
Holds = fun(Q) -> lists:member(Gone, Members(Q)) end,
Await = fun Poll(Q, Ref) ->
	receive {'DOWN', Ref, _, _, Result} -> Result after %d ->
		{ok, Now} = rabbit_amqqueue:lookup(amqqueue:get_name(Q)),
		case Holds(Now) of true -> Poll(Q, Ref); false -> ok end
	end
end,
Repair(Holds, fun(Q) ->
	{_, Ref} = spawn_monitor(fun() -> exit(rabbit_quorum_queue:delete_member(Q, Gone)) end),
	Await(Q, Ref)
end).`

const regrowScript = `
Spare = '%s',
Repair(fun(Q) -> not lists:member(Spare, Members(Q)) end, fun(Q) -> rabbit_quorum_queue:add_member(Q, Spare, voter) end),
CatchUp = fun Poll(Q, Index) ->
	case ra:key_metrics(Server(Q, Spare)) of
		#{membership := voter, last_written_index := Written} when Written >= Index -> ok;
		_ -> timer:sleep(%d), Poll(Q, Index)
	end
end,
Repair(fun(_) -> true end, fun(Q) -> CatchUp(Q, maps:get(commit_index, ra:key_metrics(amqqueue:get_pid(Q)))) end).`

const recoverScript = `
ok = rabbit_khepri:force_shrink_member_to_current_member(),
Repair(fun(Q) -> Members(Q) =/= [node()] end, fun(Q) -> rabbit_quorum_queue:force_shrink_member_to_current_member(<<"/">>, Name(Q)) end).`

func (c *cluster) Placements(ctx context.Context, via system.Node, queues []string) ([]system.Placement, error) {
	path := c.Path("placements.json")
	if err := c.eval(ctx, via, fmt.Sprintf(placementsScript, path)); err != nil {
		return nil, err
	}
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var found map[string]struct {
		Leader  string
		Members []string
	}
	if err := json.Unmarshal(content, &found); err != nil {
		return nil, err
	}
	placements := make([]system.Placement, len(queues))
	for i, queue := range queues {
		placements[i].Leader = nodeNamed(found[queue].Leader)
		for _, member := range found[queue].Members {
			placements[i].Members = append(placements[i].Members, nodeNamed(member))
		}
		slices.Sort(placements[i].Members)
	}
	return placements, nil
}

func (c *cluster) Shrink(ctx context.Context, via, gone system.Node) error {
	c.gone[gone] = true
	return c.eval(ctx, via, fmt.Sprintf(shrinkScript, nodeName(gone), system.RetryPause.Milliseconds()))
}

func (c *cluster) AddSpare(ctx context.Context, via system.Node) (system.Node, error) {
	for node := range c.gone {
		if err := c.control(ctx, via, "forget_cluster_node", nodeName(node)); err != nil {
			return 0, err
		}
		delete(c.gone, node)
	}
	spare, err := c.NextSpare()
	if err != nil {
		return 0, err
	}
	if err := c.launch(spare, []system.Node{via, spare}); err != nil {
		return 0, err
	}
	return spare, c.awaitNode(ctx, spare)
}

func (c *cluster) Regrow(ctx context.Context, via, spare system.Node) error {
	return c.eval(ctx, via, fmt.Sprintf(regrowScript, nodeName(spare), system.RetryPause.Milliseconds()))
}

func (c *cluster) Recover(ctx context.Context, survivor system.Node, _ []system.Node) error {
	return c.eval(ctx, survivor, recoverScript)
}

// eval runs a script on the node. If the context ends first, the script carries on there.
func (c *cluster) eval(ctx context.Context, via system.Node, script string) error {
	return c.control(ctx, via, "eval", fmt.Sprintf(prelude, atOnce, system.RetryPause.Milliseconds())+script)
}

func (c *cluster) control(ctx context.Context, via system.Node, command, argument string) error {
	ports, err := c.Ports.Reserve(1)
	if err != nil {
		return err
	}
	port := ports[0].Port()
	log := c.Path(fmt.Sprintf("rabbitmqctl-%d.log", port))
	cli, err := process.Spec{
		Path: "rabbitmqctl", Args: []string{"--node", nodeName(via), command, argument}, Log: log,
		Env: append([]string{fmt.Sprint("RABBITMQ_CTL_DIST_PORT_MIN=", port), fmt.Sprint("RABBITMQ_CTL_DIST_PORT_MAX=", port)}, c.environment...),
	}.Start()
	if err != nil {
		return err
	}
	// rabbitmqctl is a shell script. The process group that it leads holds its Erlang VM too.
	defer context.AfterFunc(ctx, func() { _ = syscall.Kill(-cli.PID(), syscall.SIGKILL) })()
	if err := cli.Wait(); err != nil {
		return fmt.Errorf("rabbitmqctl %s: %w\n%s", command, errors.Join(ctx.Err(), err), process.Tail(log, 2000))
	}
	return nil
}

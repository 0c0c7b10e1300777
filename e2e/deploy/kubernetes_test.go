//go:build deploy

package deploy

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	apps "k8s.io/api/apps/v1"
	batch "k8s.io/api/batch/v1"
	core "k8s.io/api/core/v1"
	policy "k8s.io/api/policy/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"

	"github.com/requorum/requorum/internal/testcluster"
)

// kustomize renders the manifests, which reaches no cluster, and decodes them as strictly as an API server does.
func kustomize(t *testing.T, deploy string) (objects []runtime.Object, err error) {
	rendered := execute(t, []string{"KUBECONFIG=" + os.DevNull}, "kubectl", "kustomize", filepath.Join(deploy, "kubernetes"))
	if err := failure(rendered); err != nil {
		return nil, err
	}
	scheme := runtime.NewScheme()
	require.NoError(t, errors.Join(core.AddToScheme(scheme), apps.AddToScheme(scheme), batch.AddToScheme(scheme), policy.AddToScheme(scheme)))
	decoder := serializer.NewCodecFactory(scheme, serializer.EnableStrict).UniversalDeserializer()
	for document := range strings.SplitSeq(rendered.Stdout, "\n---\n") {
		object, _, err := decoder.Decode([]byte(document), nil, nil)
		if err != nil {
			return nil, err
		}
		objects = append(objects, object)
	}
	return objects, nil
}

// makeSecrets follows the manual, in a copy of deploy/.
func makeSecrets(t *testing.T, laptop *machine, deploy, runStoreCA string) {
	script := filepath.Join(deploy, "kubernetes", "make-secrets.sh")
	write(t, script, laptop.rewrite(read(t, script)))
	succeed(t, laptop.run("sh", script))
	succeed(t, laptop.run("sh", script))
	write(t, filepath.Join(deploy, "kubernetes/secrets/run-store/ca.crt"), runStoreCA)
	write(t, filepath.Join(deploy, "kubernetes/secrets/run-store/password"), runStorePassword)
}

// kubernetes does with processes what a kubelet does with pods.
type kubernetes struct {
	*site
	objects []runtime.Object
}

func find[Object meta.Object](k *kubernetes, name string) (found Object) {
	for _, object := range k.objects {
		if typed, is := object.(Object); is && typed.GetName() == name {
			require.Equal(k.t, "requorum", typed.GetNamespace())
			return typed
		}
	}
	require.FailNow(k.t, fmt.Sprintf("there is no %T called %s", found, name))
	return found
}

type pod struct {
	*machine
	container core.Container
}

// schedule gives a machine the command, environment and volumes of a pod.
func (k *kubernetes) schedule(m *machine, spec core.PodSpec, name, zone string, claims ...core.PersistentVolumeClaim) pod {
	require.Len(k.t, spec.Containers, 1)
	container := spec.Containers[0]
	require.Equal(k.t, "registry.example.com/requorum:set-me", container.Image)
	env := k.environment(container, map[string]string{"metadata.name": name, "metadata.labels['" + core.LabelTopologyZone + "']": zone})
	for key, value := range env {
		m.env = append(m.env, key+"="+value)
	}
	if m.command = container.Command; m.command == nil {
		m.command = imageEntrypoint(k.t)
	}
	for _, argument := range container.Args {
		m.command = append(m.command, substitute(regexp.MustCompile(`(\$)\((\w+)\)`), argument, func(_, key string) string {
			require.Contains(k.t, env, key)
			return env[key]
		}))
	}
	for _, mount := range container.VolumeMounts {
		m.mounts = append(m.mounts, mount.MountPath)
		if slices.ContainsFunc(claims, func(c core.PersistentVolumeClaim) bool { return c.Name == mount.Name }) {
			continue
		}
		volume := spec.Volumes[slices.IndexFunc(spec.Volumes, func(v core.Volume) bool { return v.Name == mount.Name })]
		require.EqualValues(k.t, 0o440, *volume.Secret.DefaultMode)
		for file, content := range find[*core.Secret](k, volume.Secret.SecretName).Data {
			write(k.t, filepath.Join(m.path(mount.MountPath), file), string(content))
		}
	}
	return pod{m, container}
}

func (k *kubernetes) environment(container core.Container, fields map[string]string) map[string]string {
	env := map[string]string{}
	for _, source := range container.EnvFrom {
		if source.SecretRef != nil {
			require.True(k.t, *source.SecretRef.Optional)
			continue
		}
		for key, value := range find[*core.ConfigMap](k, source.ConfigMapRef.Name).Data {
			env[key] = value
		}
	}
	for _, variable := range container.Env {
		require.Contains(k.t, fields, variable.ValueFrom.FieldRef.FieldPath)
		env[variable.Name] = fields[variable.ValueFrom.FieldRef.FieldPath]
	}
	return env
}

func (p pod) port(name string) string {
	i := slices.IndexFunc(p.container.Ports, func(port core.ContainerPort) bool { return port.Name == name })
	require.NotEqual(p.site.t, -1, i, "there is no port %s", name)
	return fmt.Sprint(p.container.Ports[i].ContainerPort)
}

func (p pod) probe(probe *core.Probe) error {
	action := probe.HTTPGet
	_, err := get(strings.ToLower(string(action.Scheme)) + "://" + p.address(p.port(action.Port.StrVal)) + action.Path)
	return err
}

func (p pod) await(probe *core.Probe) {
	testcluster.Await(p.site.t, func() error { return p.probe(probe) })
}

// requireAliveButUnready waits until the pod is out of its Service, and requires that nothing would restart it.
func (p pod) requireAliveButUnready() {
	p.await(p.container.StartupProbe)
	testcluster.Await(p.site.t, func() error {
		if p.probe(p.container.ReadinessProbe) == nil {
			return errors.New(p.host + " is ready")
		}
		return nil
	})
	require.NoError(p.site.t, p.probe(p.container.StartupProbe))
	require.NoError(p.site.t, p.probe(p.container.LivenessProbe))
}

func (k *kubernetes) startNodes() (pods []pod) {
	set := find[*apps.StatefulSet](k, "requorum")
	headless := find[*core.Service](k, set.Spec.ServiceName)
	require.Equal(k.t, apps.ParallelPodManagement, set.Spec.PodManagementPolicy)
	require.Equal(k.t, core.ClusterIPNone, headless.Spec.ClusterIP)
	require.True(k.t, headless.Spec.PublishNotReadyAddresses)
	for i := range int(*set.Spec.Replicas) {
		name := fmt.Sprint(set.Name, "-", i)
		m := k.machines[name+"."+headless.Name+"."+set.Namespace+".svc"]
		pods = append(pods, k.schedule(m, set.Spec.Template.Spec, name, zoneOf(i), set.Spec.VolumeClaimTemplates...))
		m.start()
	}
	k.requireSelected(set.Spec.Template, pods[0], set.Spec.Selector, "nodes", "requorum")
	k.requireSelected(set.Spec.Template, pods[0], find[*policy.PodDisruptionBudget](k, "nodes").Spec.Selector)
	return pods
}

func zoneOf(node int) string { return []string{"a", "b", "c"}[node%3] }

func (k *kubernetes) startWorkers() (pods []pod) {
	deployment := find[*apps.Deployment](k, "worker")
	for i := range *deployment.Spec.Replicas {
		name := fmt.Sprint("worker-", i)
		worker := k.schedule(k.add(name), deployment.Spec.Template.Spec, name, "")
		worker.start()
		worker.awaitReady(worker.port("https"))
		pods = append(pods, worker)
	}
	k.requireSelected(deployment.Spec.Template, pods[0], deployment.Spec.Selector, "workers")
	return pods
}

func (k *kubernetes) requireSelected(template core.PodTemplateSpec, p pod, selector *meta.LabelSelector, services ...string) {
	require.Equal(k.t, template.Labels, selector.MatchLabels)
	for _, name := range services {
		service := find[*core.Service](k, name)
		require.True(k.t, labels.Equals(service.Spec.Selector, template.Labels), name)
		for _, port := range service.Spec.Ports {
			require.Equal(k.t, fmt.Sprint(port.Port), p.port(port.TargetPort.StrVal), name)
		}
	}
}

func newKubernetes(t *testing.T) *kubernetes {
	need(t, "kubectl", "temporal", "redis-server")
	k, deploy := &kubernetes{site: newSite(t)}, copyDeploy(t)
	for i := range 5 {
		k.add(fmt.Sprintf("requorum-%d.nodes.requorum.svc", i))
	}
	ca := startServices(t, k.add("temporal-frontend.temporal.svc"), k.add("redis.redis.svc"), "requorum")
	makeSecrets(t, k.add("laptop"), deploy, ca)
	var err error
	k.objects, err = kustomize(t, deploy)
	require.NoError(t, err)
	return k
}

func TestKubernetesPodsSurviveTwoDeadNodes(t *testing.T) {
	k := newKubernetes(t)
	nodes := k.startNodes()
	d := &drill{
		t: t, nodes: map[string]*machine{}, operator: nodes[0].machine, program: []string{"requorum"}, serverName: "requorum.requorum.svc",
		ca: string(find[*core.Secret](k, "node-certs").Data["ca.crt"]), password: string(find[*core.Secret](k, "passwords").Data["passwords"]),
	}
	for i, node := range nodes {
		d.nodes[fmt.Sprint("requorum-", i)] = node.machine
		node.requireAliveButUnready()
	}
	job := k.schedule(k.add("init"), find[*batch.Job](k, "init").Spec.Template.Spec, "init", "")
	job.complete()
	succeed(t, job.run(job.command...))
	workers := k.startWorkers()
	for _, p := range slices.Concat(nodes, workers) {
		p.await(p.container.StartupProbe)
		p.await(p.container.LivenessProbe)
		p.await(p.container.ReadinessProbe)
	}
	d.fill()

	t.Log("With no quorum, nodes are alive and unready, and workers are ready.")
	for _, node := range nodes[2:] {
		require.NoError(t, node.Terminate())
	}
	nodes[0].requireAliveButUnready()
	nodes[1].requireAliveButUnready()
	require.NoError(t, workers[0].probe(workers[0].container.ReadinessProbe))
	for _, node := range nodes[2:] {
		node.start()
	}
	d.checkLedger()
	d.awaitHealthy()

	d.killTwo()
	d.recoverAll()
	d.rejoinEmpty()
}

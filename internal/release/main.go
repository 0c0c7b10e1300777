// Command release builds the archive of a release, from the root of a clone:
//
//	go run ./internal/release
package main

import (
	"bytes"
	"context"
	"debug/buildinfo"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"time"

	"github.com/requorum/requorum/internal/cli"
)

var programs = []string{"requorum", "requorum-local"}

type options struct {
	output, system, architecture string
	static                       bool
}

func main() {
	var o options
	flag.StringVar(&o.output, "o", "dist", "`folder` for the archive and its checksum")
	flag.StringVar(&o.system, "os", runtime.GOOS, "the `system` to build for")
	flag.StringVar(&o.architecture, "arch", runtime.GOARCH, "the `architecture` to build for")
	flag.BoolVar(&o.static, "static", false, "link no C library and record no local paths; this compiles everything afresh")
	if flag.Parse(); flag.NArg() > 0 {
		flag.Usage()
		os.Exit(cli.ExitUsage)
	}
	written, err := release(o)
	if err != nil {
		fmt.Fprintln(os.Stderr, "release:", err)
		os.Exit(cli.ExitFailed)
	}
	fmt.Println(written)
}

func release(o options) (written string, err error) {
	if _, err := os.Stat("cmd/requorum"); err != nil {
		return "", fmt.Errorf("run this from the root of a clone: %w", err)
	}
	files := contents{}
	if err := files.addTracked("LICENSE", "README.md", "CHANGELOG.md", "docs", "deploy"); err != nil {
		return "", err
	}
	if err := errors.Join(files.addCompletions(), files.addLicences(o), files.addPrograms(o)); err != nil {
		return "", err
	}
	version, committed, err := stampOf(files["bin/requorum"].data)
	if err != nil {
		return "", err
	}
	return files.write(o.output, fmt.Sprintf("requorum-%s-%s-%s", version, o.system, o.architecture), committed)
}

// output runs a program, whose errors go to standard error.
func output(cmd *exec.Cmd) (string, error) {
	cmd.Stderr = os.Stderr
	printed, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s %s: %w", cmd.Args[0], cmd.Args[1], err)
	}
	return string(printed), nil
}

func (o options) goCommand(verb string, args ...string) *exec.Cmd {
	cmd := exec.Command("go", append([]string{verb, fmt.Sprint("-trimpath=", o.static)}, args...)...)
	cmd.Env = append(os.Environ(), "GOOS="+o.system, "GOARCH="+o.architecture)
	if o.static {
		cmd.Env = append(cmd.Env, "CGO_ENABLED=0")
	}
	return cmd
}

// addTracked takes only what git tracks, so that a key or password left in deploy/ is never shipped.
func (c contents) addTracked(paths ...string) error {
	listing, err := output(exec.Command("git", append([]string{"ls-files", "-z", "--"}, paths...)...))
	for name := range strings.FieldsFuncSeq(listing, func(r rune) bool { return r == 0 }) {
		err = errors.Join(err, c.addFile(name, name))
	}
	return err
}

func (c contents) addPrograms(o options) (err error) {
	built, err := os.MkdirTemp("", "requorum-release-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(built)) }()
	if _, err := output(o.goCommand("build", "-buildvcs=true", "-ldflags=-s -w", "-o", built, "./cmd/...")); err != nil {
		return err
	}
	for _, program := range programs {
		err = errors.Join(err, c.addFile("bin/"+program, filepath.Join(built, program)))
	}
	return err
}

// addCompletions needs no built program: a script knows only the name of the program that it asks.
func (c contents) addCompletions() error {
	for _, program := range programs {
		for shell, name := range map[string]string{"bash": program, "zsh": "_" + program, "fish": program + ".fish"} {
			var script bytes.Buffer
			if (cli.Program{Name: program}).Run(context.Background(), cli.Streams{Out: &script, Err: os.Stderr}, "completion", shell) != cli.ExitDone {
				return fmt.Errorf("no completion script for %s", shell)
			}
			c[path.Join("completions", shell, name)] = file{data: script.Bytes()}
		}
	}
	return nil
}

var licenceName = regexp.MustCompile(`(?i)^(licen[cs]e|copying|notice|patents)([-_.](md|txt|mit|bsd|apache.*))?$`)

// addLicences adds the terms of every module that the programs link.
func (c contents) addLicences(o options) error {
	const format = `{{with .Module}}{{if not .Main}}{{.Path}} {{.Dir}}{{"\n"}}{{end}}{{else}}go {{.Root}}{{"\n"}}{{end}}`
	listing, err := output(o.goCommand("list", "-deps", "-f", format, "./cmd/..."))
	folders := map[string]string{}
	for line := range strings.Lines(listing) {
		module, folder, _ := strings.Cut(strings.TrimSpace(line), " ")
		folders[module] = folder
	}
	for module, folder := range folders {
		entries, listErr := os.ReadDir(folder)
		err = errors.Join(err, listErr)
		for _, entry := range entries {
			if !entry.IsDir() && licenceName.MatchString(entry.Name()) {
				err = errors.Join(err, c.addFile(path.Join("licenses", module, entry.Name()), filepath.Join(folder, entry.Name())))
			}
		}
	}
	return err
}

// stampOf reads what the Go toolchain took from git: the version that --version prints, and the time of the commit.
func stampOf(program []byte) (version string, committed time.Time, err error) {
	info, err := buildinfo.Read(bytes.NewReader(program))
	if err != nil {
		return "", committed, err
	}
	for _, setting := range info.Settings {
		if setting.Key == "vcs.time" {
			committed, err = time.Parse(time.RFC3339, setting.Value)
			return info.Main.Version, committed, err
		}
	}
	return "", committed, errors.New("the build has no version; build it in a git clone that has a commit")
}

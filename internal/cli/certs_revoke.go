package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"

	"github.com/spf13/cobra"

	"github.com/requorum/requorum/cluster/secure"
	"github.com/requorum/requorum/internal/authority"
	"github.com/requorum/requorum/internal/display"
)

type revokeOptions struct {
	ca               string
	isCAExplicit     bool
	serials, holders []string
}

type revocationDocument struct {
	// Revoked is the lines that every directory's list now has.
	Revoked []string `json:"revoked"`
	// UnmatchedSerials belong to no certificate in the directories given, so their keys are not revoked.
	UnmatchedSerials []string `json:"unmatched_serials"`
	Dirs             []string `json:"dirs"`
}

func (a *App) certsRevokeCommand() *cobra.Command {
	var options revokeOptions
	cmd := &cobra.Command{
		Use: "revoke DIR… --serial SERIAL | --holder DIR", Short: "Have each directory's holder reject a certificate", Args: cobra.MinimumNArgs(1),
		Long: "Add a certificate to " + secure.RevocationFile + " in each directory, and in the CA's. Copy that file to every node and worker:\n" +
			"within two seconds each closes the certificate's connections, and refuses new ones.",
		Example: "  requorum certs revoke n1 n2 n3 worker-1 --holder ada\n  requorum certs revoke n1 n2 n3 worker-1 --serial 5f3a9c0e71d2b648",
		RunE: func(cmd *cobra.Command, dirs []string) error {
			options.isCAExplicit = cmd.Flags().Changed("ca")
			return a.revokeCertificates(options, dirs)
		},
	}
	cmd.Flags().StringVar(&options.ca, "ca", defaultCA, "`directory` of the CA, whose key is not needed")
	cmd.Flags().StringArrayVar(&options.serials, "serial", nil, "serial `number` of the certificate, in hexadecimal; repeat it for each")
	cmd.Flags().StringArrayVar(&options.holders, "holder", nil, "`directory` with the certificate; its key is revoked too; repeat it for each")
	return cmd
}

func (a *App) revokeCertificates(options revokeOptions, dirs []string) error {
	list, unmatched, err := collectRevocations(options, dirs)
	if err != nil {
		return err
	}
	// The CA's list goes to every directory that it issues later, and keeps it from renewing a revoked key.
	_, err = authority.ReadBundle(options.ca)
	if err == nil {
		earlier, err := authority.ReadRevocations(options.ca)
		if err != nil {
			return err
		}
		maps.Copy(list, earlier)
		dirs = append(slices.Clone(dirs), options.ca)
	} else if options.isCAExplicit || !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("nothing was changed: --ca: %w", err)
	}
	hasCA := err == nil
	if err := changeEachDirectory(dirs, func(dir string) error { return authority.Revoke(dir, list) }); err != nil {
		return err
	}
	return a.Print(revocationDocument{slices.Sorted(maps.Keys(list)), unmatched, dirs}, func(page *Page) {
		page.Linef("Updated %s in %s. The certificate still works wherever that file is missing: copy it to every node and worker.",
			secure.RevocationFile, display.Count(len(dirs), "directory"))
		for _, serial := range unmatched {
			page.Linef("None of these directories holds serial %s, so only that number is revoked. If the certificate was ever renewed, "+
				"its key also fits one with another number: revoke the key with --holder DIR.", serial)
		}
		if !hasCA {
			page.Linef("There is no CA in %s, so directories that are issued later will lack the list: run this again with --ca, or copy it to them.",
				display.Name(options.ca))
		}
	})
}

// collectRevocations also revokes the key of each serial number whose certificate is in one of dirs.
func collectRevocations(options revokeOptions, dirs []string) (list secure.RevocationList, unmatched []string, err error) {
	if len(options.serials)+len(options.holders) == 0 {
		return nil, nil, Usagef("name the certificate with --serial or --holder; `requorum certs show DIR` prints its serial number")
	}
	list = secure.RevocationList{}
	for _, serial := range options.serials {
		if err := list.AddSerial(serial); err != nil {
			return nil, nil, Usagef("--serial: %w", err)
		}
	}
	unmatched = slices.AppendSeq([]string{}, maps.Keys(list))
	slices.Sort(unmatched)
	for i, dir := range slices.Concat(options.holders, dirs) {
		held, err := authority.Read(dir)
		if err != nil {
			return nil, nil, fmt.Errorf("nothing was changed: %w", err)
		}
		if i < len(options.holders) || list.Contains(held.Certificate) {
			list.AddCertificate(held.Certificate)
			unmatched = slices.DeleteFunc(unmatched, func(serial string) bool { return serial == secure.FormatSerial(held.Certificate) })
		}
	}
	return list, unmatched, nil
}

// Package multicall lets one binary stand for several programs, which saves linking each.
package multicall

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"
)

// Run starts the program that has the name under which the binary was called.
func Run(programs map[string]func()) {
	name := filepath.Base(os.Args[0])
	program, known := programs[name]
	if !known {
		fmt.Fprintf(os.Stderr, "no program called %s in this binary\n", name)
		os.Exit(2)
	}
	program()
}

// Etcdutl assembles etcdutl, whose upstream root command is in a package that cannot be imported.
func Etcdutl(outputFormat *string, commands ...*cobra.Command) {
	root := &cobra.Command{Use: "etcdutl"}
	root.PersistentFlags().StringVarP(outputFormat, "write-out", "w", "simple", "output format")
	root.AddCommand(commands...)
	Execute(root)
}

// Execute runs a command and exits with status 1 if it fails.
func Execute(root *cobra.Command) {
	root.SilenceErrors = true
	if err := root.Execute(); err != nil {
		fmt.Fprintln(os.Stderr, "Error:", err)
		os.Exit(1)
	}
}

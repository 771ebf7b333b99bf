// Upstream's etcd, etcdctl and etcdutl 3.7, and bbolt, in one binary.
package main

import (
	"os"

	bbolt "go.etcd.io/bbolt/cmd/bbolt/command"
	"go.etcd.io/etcd/etcdctl/v3/ctlv3"
	"go.etcd.io/etcd/etcdutl/v3/etcdutl"
	"go.etcd.io/etcd/server/v3/etcdmain"

	"multicall"
)

func main() {
	multicall.Run(map[string]func(){
		"etcd":    func() { etcdmain.Main(os.Args) },
		"etcdctl": ctlv3.MustStart,
		"etcdutl": func() {
			multicall.Etcdutl(&etcdutl.OutputFormat, etcdutl.NewSnapshotCommand(), etcdutl.NewDefragCommand(),
				etcdutl.NewVersionCommand(), etcdutl.NewHashKVCommand(), etcdutl.NewMigrateCommand())
		},
		"bbolt": func() { multicall.Execute(bbolt.NewRootCommand()) },
	})
}

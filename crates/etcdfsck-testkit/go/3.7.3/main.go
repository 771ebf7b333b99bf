// Upstream's etcd 3.7.3, the last release of 3.7 that cannot read the v2 requests of older members.
package main

import (
	"os"

	"go.etcd.io/etcd/server/v3/etcdmain"
)

func main() {
	etcdmain.Main(os.Args)
}

module multicall

go 1.22

require github.com/spf13/cobra v1.1.3

// Command program prints the path of a program that the tests use, and fetches it if need be.
package main

import (
	"context"
	"fmt"
	"os"

	"github.com/picket-dev/picket/test/programs"
)

func main() {
	if len(os.Args) != 2 {
		fmt.Fprintln(os.Stderr, "usage: program NAME")
		os.Exit(2)
	}
	path, err := programs.Path(context.Background(), os.Args[1])
	if err != nil {
		fmt.Fprintln(os.Stderr, "program:", err)
		os.Exit(1)
	}
	fmt.Println(path)
}

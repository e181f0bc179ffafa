// Command image packs picket's binary into a container image, without Docker.
package main

import (
	"flag"
	"fmt"
	"os"

	"github.com/picket-dev/picket/deploy/image"
)

func main() {
	spec := image.Picket("bin/picket")
	flag.StringVar(&spec.Binary, "binary", spec.Binary, "picket's static binary, whose architecture the image takes")
	flag.StringVar(&spec.Tag, "tag", spec.Tag, "the image's name")
	out := flag.String("o", "dist/picket-image.tar", "the tar file to write")
	flag.Parse()
	if err := spec.Write(*out); err != nil {
		fmt.Fprintln(os.Stderr, "image:", err)
		os.Exit(1)
	}
}

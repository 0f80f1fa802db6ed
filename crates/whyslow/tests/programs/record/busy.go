package main

var sink int

//go:noinline
func leaf() {
	for turn := 0; turn < 1000000; turn++ {
		sink += turn * turn
	}
}

//go:noinline
func middle() {
	for turn := 0; turn < 300; turn++ {
		leaf()
	}
}

func main() { middle() }

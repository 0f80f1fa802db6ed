package main

//go:noinline
func work(n int) int { return n * n }

func main() { println(work(3)) }

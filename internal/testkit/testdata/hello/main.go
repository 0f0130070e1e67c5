// Hello is something for the test of BuildBinary to build.
package main

import "fmt"

func main() { fmt.Println("hello") }

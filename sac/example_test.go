package sac_test

import (
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/warren/warren/sac"
)

// The broker's choice starts no term. The seat first has to claim the partition.
func ExampleSeat() {
	seat := sac.NewSeat(sac.NewMemberID(), time.Second, rand.NewPCG(1, 2))
	at := sac.Moment{Now: time.Unix(1, 0), Heard: time.Unix(1, 0)}

	plan := seat.Step(sac.Event{Kind: sac.Wanted, Want: sac.Want{Mine: true}}, at)
	fmt.Println("join:", plan.Join)

	plan = seat.Step(sac.Event{Kind: sac.Updated, Correlation: 7, Active: true}, at)
	fmt.Println("answer:", plan.Answer, "start:", plan.Start)
	// Output:
	// join: true
	// answer: [7] start: false
}

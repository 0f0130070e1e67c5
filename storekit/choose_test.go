package storekit_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

// chooseStepByStep takes the best candidate that waits for no other, until the batch is full.
func chooseStepByStep(req evtoutbox.ClaimRequest, candidates []storekit.Candidate) (taken []storekit.Candidate) {
	left := slices.Clone(candidates)
	for bytes := 0; len(left) > 0 && len(taken) < req.Limit; {
		best := -1
		for i, c := range left {
			waits := c.Line != "" && slices.ContainsFunc(left, func(o storekit.Candidate) bool { return o.Line == c.Line && o.Seq < c.Seq })
			if !waits && (best < 0 || c.Priority > left[best].Priority || c.Priority == left[best].Priority && c.Seq < left[best].Seq) {
				best = i
			}
		}
		if bytes += left[best].Size; bytes > req.MaxBytes && len(taken) > 0 {
			break
		}
		taken = append(taken, left[best])
		left = slices.Delete(left, best, best+1)
	}
	return taken
}

func TestChooseAgreesWithChoosingStepByStep(t *testing.T) {
	for seed := range uint64(3000) {
		random := rand.New(rand.NewPCG(seed, 0))
		var candidates []storekit.Candidate
		for _, seq := range random.Perm(random.IntN(25)) {
			candidates = append(candidates, storekit.Candidate{
				Seq: int64(seq), Priority: random.IntN(4) - 1, Size: random.IntN(10), Line: []string{"", "a", "b", "c"}[random.IntN(4)],
			})
		}
		req := evtoutbox.ClaimRequest{Limit: random.IntN(30) - 1, MaxBytes: random.IntN(2) * random.IntN(60)}.WithDefaults()
		want := chooseStepByStep(req, candidates)

		var got []storekit.Candidate
		for _, i := range storekit.Choose(req, candidates) {
			got = append(got, candidates[i])
		}
		require.Equal(t, want, got, "seed %d", seed)
	}
}

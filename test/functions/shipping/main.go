// The Lambda function `shipping`: asks every carrier at once, and takes the cheapest quote.
// Parcels of 30 kg or more fail, on purpose: attach and see why.
package main

import (
	"errors"
	"slices"
	"sync"

	"github.com/aws/aws-lambda-go/lambda"
)

type Parcel struct {
	Grams  int `json:"grams"`
	Payers int `json:"payers"`
}

type Quote struct {
	Cents int `json:"cents"`
}

// Cents for each band of 10 kg.
var tariffs = [][]int{{690, 1190, 1690}, {590, 1290, 1890}}

func band(grams int) int {
	kilograms := grams / 1000 // marker: callee
	return kilograms / 10
}

func ask(tariff []int, index int, offers chan<- int) {
	if index < len(tariff) {
		offers <- tariff[index]
	}
}

func quote(parcel Parcel) (Quote, error) {
	index := band(parcel.Grams) // marker: entry
	offers := make(chan int, len(tariffs))
	var carriers sync.WaitGroup
	for _, tariff := range tariffs {
		carriers.Go(func() { ask(tariff, index, offers) })
	}
	carriers.Wait()
	close(offers) // marker: every-request

	var prices []int
	for offer := range offers {
		prices = append(prices, offer)
	}
	if len(prices) == 0 {
		return Quote{}, errors.New("no carrier takes the parcel") // marker: bad-value
	}
	return Quote{Cents: slices.Min(prices) / parcel.Payers}, nil // marker: fails
}

func main() {
	lambda.Start(quote)
}

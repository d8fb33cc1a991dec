package codec_test

import (
	"fmt"
	"log"

	"github.com/warren/warren/codec"
)

func ExampleJSON() {
	type Invoice struct {
		Customer string `json:"customer"`
		Cents    int64  `json:"cents"`
	}
	body, err := codec.JSON[Invoice]().Append(nil, Invoice{Customer: "acme", Cents: 1250})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(string(body))
	// Output: {"customer":"acme","cents":1250}
}

func ExampleJSONRows() {
	schema, err := codec.ParseSchema("id bigint, items array<row<price decimal(6,2)>>")
	if err != nil {
		log.Fatal(err)
	}
	rows := codec.JSONRows(schema)

	fmt.Println(rows.Decode([]byte(`{"id":"7","items":[{"price":1.5}]}`)))
	_, err = rows.Decode([]byte(`{"items":[{"price":1.005}]}`))
	fmt.Println(err)
	// Output:
	// map[id:7 items:[map[price:1.50]]] <nil>
	// field "items[0].price": "1.005" does not fit decimal(6,2): digits after the point would be lost
}

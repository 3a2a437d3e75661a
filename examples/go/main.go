// Prints a customer's name. The cache calls the customers service when it has to.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"strings"
	"time"

	dapr "github.com/dapr/go-sdk/client"
)

// In a key, a value's % and : are escaped.
var keyEscaper = strings.NewReplacer("%", "%25", ":", "%3A")

type profile struct {
	Name string `json:"name"`
}

func customerName(ctx context.Context, client dapr.Client, id string) (string, error) {
	key := "custom:customer:" + keyEscaper.Replace(id) + ":profile"
	item, err := client.GetState(ctx, "cache", key, nil)
	if err != nil {
		return "", err
	}
	// No data means that the service answered 404.
	if len(item.Value) == 0 {
		return "no such customer", nil
	}
	var customer profile
	err = json.Unmarshal(item.Value, &customer)
	return customer.Name, err
}

func run(id string) error {
	dapr.SetLogger(nil)
	client, err := dapr.NewClient()
	if err != nil {
		return err
	}
	defer client.Close()

	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	name, err := customerName(ctx, client, id)
	if err != nil {
		return err
	}
	fmt.Println(name)
	return nil
}

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: read-through CUSTOMER_ID")
	}
	if err := run(os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

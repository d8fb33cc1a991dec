package admin_test

import (
	"context"
	"fmt"
	"log"

	"github.com/warren/warren/admin"
	"github.com/warren/warren/superstream"
)

func Example() {
	ctx := context.Background()
	cluster, err := superstream.Connect(ctx, superstream.Config{URLs: []string{"rabbitmq-stream://localhost"}})
	if err != nil {
		log.Fatal(err)
	}
	defer cluster.Close()
	if err := printLags(ctx, cluster); err != nil {
		log.Print(err)
	}
}

func printLags(ctx context.Context, cluster *superstream.Cluster) error {
	client, err := admin.New(cluster, admin.Config{ManagementURL: "http://guest:guest@localhost:15672"})
	if err != nil {
		return err
	}
	defer client.Close()
	monitor, err := client.Monitor(admin.MonitorConfig{Owners: true})
	if err != nil {
		return err
	}
	defer monitor.Close()
	streams, err := monitor.Look(ctx)
	if err != nil {
		return err
	}
	for _, stream := range streams {
		for _, group := range stream.Groups {
			fmt.Println(stream.Name, group.Name, group.Members, group.Lag())
		}
	}
	return nil
}

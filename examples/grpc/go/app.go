// Receives records from the sidecar by gRPC, with or without SIDECAR_GRPC_STREAM. In this directory, run:
//
//	pip install grpcio-tools  # provides protoc
//	go generate && go run .
package main

//go:generate sh -c "python3 -m grpc_tools.protoc -I../../../sidecar/targets/grpc --plugin=protoc-gen-go=$(go tool -n protoc-gen-go) --plugin=protoc-gen-go-grpc=$(go tool -n protoc-gen-go-grpc) --go_out='Mreceiver.proto=./;main:.' --go-grpc_out='Mreceiver.proto=./;main:.' receiver.proto"

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log"
	"net"
	"os"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// processRecord does the app's work. Its status code is the record's result; any other error is retried.
func processRecord(ctx context.Context, record *Record) error {
	// After the deadline, the sidecar may already have sent a newer record of this key.
	if err := ctx.Err(); err != nil {
		return status.FromContextError(err).Err()
	}
	if record.Value != nil && !json.Valid(record.Value) { // a tombstone has no value
		return status.Error(codes.InvalidArgument, "not JSON") // rejected: it becomes a dead letter
	}
	fmt.Println(record.Attributes["id"], string(record.Value))
	return nil
}

type receiver struct{ UnimplementedReceiverServer }

func (receiver) Deliver(ctx context.Context, record *Record) (*Receipt, error) {
	return &Receipt{}, processRecord(ctx, record)
}

type result struct {
	deliveryID uint64
	code       codes.Code
}

func (receiver) DeliverStream(stream Receiver_DeliverStreamServer) error {
	results := make(chan result, 1024)
	go processBatches(stream, results)
	var err error
	receipt := &StreamReceipt{}
	for result := range results {
		if result.code == codes.OK {
			receipt.Accepted = append(receipt.Accepted, result.deliveryID)
		} else {
			receipt.Failures = append(receipt.Failures, &Failure{DeliveryId: result.deliveryID, Code: uint32(result.code)})
		}
		// One message carries every result that is ready.
		if len(results) == 0 {
			err = stream.Send(receipt)
			receipt = &StreamReceipt{}
		}
	}
	return err
}

// processBatches processes each record in its own goroutine, and closes results after the last one.
func processBatches(stream Receiver_DeliverStreamServer, results chan<- result) {
	var workers sync.WaitGroup
	for batch, err := stream.Recv(); err == nil; batch, err = stream.Recv() {
		for _, record := range batch.Records {
			workers.Go(func() {
				ctx, cancel := context.WithDeadline(stream.Context(), time.Unix(0, record.DeadlineUnixNs))
				defer cancel()
				results <- result{record.DeliveryId, status.Code(processRecord(ctx, record))}
			})
		}
	}
	workers.Wait()
	close(results)
}

func main() {
	listener, err := net.Listen("tcp", "127.0.0.1:"+cmp.Or(os.Getenv("PORT"), "50051"))
	if err != nil {
		log.Fatal(err)
	}
	server := grpc.NewServer()
	RegisterReceiverServer(server, receiver{})
	log.Fatal(server.Serve(listener))
}

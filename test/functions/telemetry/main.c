// The Lambda function `telemetry`: a pool of threads averages a batch of light readings, in lux.
// Batches taken in direct sunlight fail, on purpose: attach and see why.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime.h"

enum { WORKERS = 2, MAX_READINGS = 64 };

struct batch {
    int count;
    int readings[MAX_READINGS];
};

struct worker {
    int index;
    long sum;
    bool failed;
};

static struct batch batch;
static struct worker workers[WORKERS];
static pthread_barrier_t batch_ready, batch_done;

static int16_t calibrate(int raw)
{
    int offset = 12; // marker: callee
    return raw - offset;
}

static void add_reading(struct worker *worker, int raw)
{
    int lux = calibrate(raw); // marker: entry
    if (lux < 0) {
        worker->failed = true; // marker: bad-value
        return;
    }
    worker->sum += lux;
}

static void *work(void *argument)
{
    struct worker *worker = argument;
    for (;;) {
        pthread_barrier_wait(&batch_ready);
        worker->sum = 0;
        worker->failed = false;
        for (int i = worker->index; i < batch.count; i += WORKERS)
            add_reading(worker, batch.readings[i]);
        pthread_barrier_wait(&batch_done);
    }
    return NULL;
}

// Takes the numbers from an event such as {"readings":[320,410]}.
static void parse(const char *event)
{
    const char *cursor = strchr(event, '[');
    int used;
    batch.count = 0;
    while (cursor && batch.count < MAX_READINGS &&
           sscanf(cursor, " %*1[[,]%d%n", &batch.readings[batch.count], &used) == 1) {
        cursor += used;
        batch.count++;
    }
}

static void handle(const struct invocation *invocation)
{
    parse(invocation->event);
    pthread_barrier_wait(&batch_ready);
    pthread_barrier_wait(&batch_done);

    long sum = 0;
    bool failed = false;
    for (int i = 0; i < WORKERS; i++) {
        sum += workers[i].sum;
        failed |= workers[i].failed;
    }
    long mean = batch.count ? sum / batch.count : 0; // marker: every-request

    if (failed) {
        printf("ERROR %s a reading is negative\n", invocation->id);
        runtime_finish(invocation, "error", "{\"errorMessage\":\"a reading is negative\"}");
    } else {
        char json[64];
        snprintf(json, sizeof json, "{\"mean\":%ld}", mean);
        printf("INFO %s mean of %ld lux\n", invocation->id, mean);
        runtime_finish(invocation, "response", json);
    }
}

int main(void)
{
    setlinebuf(stdout);
    pthread_barrier_init(&batch_ready, NULL, WORKERS + 1);
    pthread_barrier_init(&batch_done, NULL, WORKERS + 1);
    for (int i = 0; i < WORKERS; i++) {
        pthread_t thread;
        workers[i].index = i;
        if (pthread_create(&thread, NULL, work, &workers[i]) != 0)
            return EXIT_FAILURE;
        pthread_setname_np(thread, "worker");
    }

    for (;;) {
        struct invocation invocation;
        runtime_next(&invocation);
        handle(&invocation);
    }
}

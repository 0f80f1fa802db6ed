// A FreeRTOS application that never exits: a periodic task that feeds another, two workers, and a console.
#include "virt.h"

#include "FreeRTOS.h"
#include "queue.h"
#include "task.h"

enum { SAMPLES = 20, JOBS = 4, JOB_LAPS = 6000, FILTER_LAPS = 40, LOCKED_LAPS = 700 };
static QueueHandle_t samples, letters;

#define LAPS(count) for (int left = (count); left; left--) __asm__ volatile("")

FUNCTION void mark(void) {}
FUNCTION void done(void) {}

FUNCTION void filter(int sample) {
    LAPS(FILTER_LAPS * (1 + sample % 4));
    mark();
}

// It takes longer than a tick, so each call is pre-empted.
FUNCTION void crunch(int laps) {
    LAPS(laps);
    mark();
}

FUNCTION void update_shared(void) {
    taskENTER_CRITICAL();
    LAPS(LOCKED_LAPS);
    taskEXIT_CRITICAL();
}

FUNCTION void sensor(void *unused) {
    for (int sample = 0; sample < SAMPLES; sample++) {
        filter(sample);
        xQueueSend(samples, &sample, portMAX_DELAY);
        vTaskDelay(3);
    }
    for (;;) done();
}

// It outranks the sensor, which therefore yields within the queue's critical section.
FUNCTION void logger(void *unused) {
    for (int sample;;) {
        xQueueReceive(samples, &sample, portMAX_DELAY);
        if (sample == 7) update_shared();
        mark();
    }
}

FUNCTION void worker(void *jobs) {
    for (uintptr_t job = 0; job < (uintptr_t)jobs; job++) crunch(JOB_LAPS);
    for (;;) vTaskSuspend(NULL);
}

FUNCTION void console(void *unused) {
    route_uart();
    UART[IER] = ON_RECEIVED;
    for (char letter;; put(letter)) xQueueReceive(letters, &letter, portMAX_DELAY);
}

void freertos_risc_v_application_interrupt_handler(void) {
    BaseType_t has_woken = pdFALSE;
    uint32_t source = CLAIM;
    char letter = UART[DATA];
    xQueueSendFromISR(letters, &letter, &has_woken);
    CLAIM = source;
    portYIELD_FROM_ISR(has_woken);
}

void vApplicationIdleHook(void) {
    __asm__ volatile("wfi");
}

int main(void) {
    void freertos_risc_v_trap_handler(void);
    WRITE(mtvec, freertos_risc_v_trap_handler);
    samples = xQueueCreate(4, sizeof(int));
    letters = xQueueCreate(16, 1);
    xTaskCreate(console, "console", 256, NULL, 4, NULL);
    xTaskCreate(logger, "logger", 256, NULL, 3, NULL);
    xTaskCreate(sensor, "sensor", 256, NULL, 2, NULL);
    xTaskCreate(worker, "long", 256, (void *)JOBS, 1, NULL);
    xTaskCreate(worker, "short", 256, (void *)(JOBS - 1), 1, NULL);
    vTaskStartScheduler();
    return 1;
}

#define configMTIME_BASE_ADDRESS 0x200bff8
#define configMTIMECMP_BASE_ADDRESS 0x2004000
// A tick every 5,003 counts of mtime, which keeps step with no loop.
#define configCPU_CLOCK_HZ 5003000
#define configTICK_RATE_HZ 1000
#define configTICK_TYPE_WIDTH_IN_BITS TICK_TYPE_WIDTH_32_BITS

#define configUSE_PREEMPTION 1
#define configUSE_IDLE_HOOK 1
#define configUSE_TICK_HOOK 0
#define configMAX_PRIORITIES 5
#define configMINIMAL_STACK_SIZE 256
#define configISR_STACK_SIZE_WORDS 256
#define configTOTAL_HEAP_SIZE (64 << 10)
#define INCLUDE_vTaskDelay 1
#define INCLUDE_vTaskSuspend 1

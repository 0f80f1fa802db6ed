#define APART __attribute__((noipa))

extern volatile long sink;
void left(void);
void right(void);

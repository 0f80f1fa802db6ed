/* A JavaScript interpreter at work: classes, closures, maps, JSON, regular expressions and sorting. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "quickjs.h"

static const char *script =
    "class Order { constructor(id) { this.id = id; this.item = `item-${id * 7919 % 1009}`; this.price = id % 97 / 4; } }\n"
    "let sum = 0;\n"
    "for (let round = 0; round < scale; round++) {\n"
    "  const orders = JSON.parse(JSON.stringify(Array.from({length: 10000}, (_, id) => new Order(id + round))));\n"
    "  const totals = new Map();\n"
    "  for (const {item, price} of orders) totals.set(item, (totals.get(item) ?? 0) + price);\n"
    "  orders.sort((a, b) => a.price - b.price || b.id - a.id);\n"
    "  sum += orders.map(order => order.item).join(' ').replace(/-(\\d)\\d+/g, '$1').length + totals.size;\n"
    "}\n"
    "sum\n";

int main(int argc, char **argv) {
    JSContext *js = JS_NewContext(JS_NewRuntime());
    JS_SetPropertyStr(js, JS_GetGlobalObject(js), "scale", JS_NewInt32(js, argc > 1 ? atoi(argv[1]) : 10));
    JSValue sum = JS_Eval(js, script, strlen(script), "script", JS_EVAL_TYPE_GLOBAL);
    if (JS_IsException(sum)) return 1;
    puts(JS_ToCString(js, sum));
}

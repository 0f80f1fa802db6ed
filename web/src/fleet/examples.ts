// Queries to start from.

import { moment, type Side } from "./selection";

const literal = (text: string) => `'${text.replaceAll("'", "''")}'`;

/** By title. Each reads the chosen metric in the chosen time. */
export function examples({ from, to }: Side, metric: string): Record<string, string> {
  const during = `time >= '${moment(from)}Z' AND time < '${moment(to + 999)}Z'`;
  const where = `WHERE metric = ${literal(metric)}\n  AND ${during}`;
  const share = "round(100.0 * sum(value) / sum(sum(value)) OVER (), 2) AS percent";
  const ranking = (columns: string) =>
    `SELECT ${columns}, sum(value) AS total,\n  ${share}\nFROM samples\n${where}\nGROUP BY ${columns} ORDER BY total DESC LIMIT 50`;
  return {
    "The hottest functions": ranking("function"),
    "The hottest stacks": ranking("stack"),
    "Categories, such as allocation and compression": ranking("category"),
    "Categories in each service": ranking("service, category"),
    "Functions that many services share": `SELECT function, count(DISTINCT service) AS services, sum(value) AS total\nFROM samples\n${where}\nGROUP BY function ORDER BY services DESC, total DESC LIMIT 50`,
    "Services by the hour": `SELECT date_trunc('hour', time) AS hour, service, sum(value) AS total\nFROM profiles\n${where}\nGROUP BY 1, 2 ORDER BY 1, 2`,
    "Versions of each service": `SELECT service, labels['version'] AS version, count(DISTINCT host) AS hosts, sum(value) AS total\nFROM profiles\n${where}\nGROUP BY 1, 2 ORDER BY 1, 2`,
    "When each host last reported": "SELECT host, max(time) AS last\nFROM profiles\nGROUP BY host ORDER BY last",
  };
}

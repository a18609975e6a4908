// Attention for a few rows, such as one token's, on a GPU. It waits for memory, so keys and values go straight
// to registers: a team reads each chunk side by side. A work-group has four rows, and each team a softmax of
// its own over every eighth key. CHUNKS is the larger of the keys' depth and the values' width.

#define OWN_KEYS 1

#include "attention.cl"

#define TEAM_KEYS (KEY_BLOCK / TEAMS)

ATTENTION_KERNEL {
  local float4 staged[CHUNKS * CHUNK];
  // Each key's products by work-item, and at the end a chunk of each team's sums.
  local float4 shares[KEY_BLOCK * PITCH];
  // The block's scores, and at the end the teams' peaks and totals.
  local float4 scores[KEY_BLOCK];
  const int item = get_local_id(0);
  const int member = item % TEAM_SIZE;
  const int team = item / TEAM_SIZE;
  Task task;
  find_task(p, get_group_id(0), 4, AT(f), fault, ticket, &task);
  RowVector rows;
  find_rows(p, task.first_row, &rows);
  if (team < CHUNKS) {
    stage_queries(p, AT(a), offsets_of(p, &rows, kA, task.starts.s0), team * CHUNK + 4 * member,
                  staged + team * CHUNK + member, 1);
  }
  float4 peak;
  float4 total;
  start_softmax(p, &task, &rows, AT(e), team == 0, &peak, &total);
  float4 sums[CHUNKS][4];
  UNROLLED(chunk, CHUNKS) UNROLLED(x, 4) sums[chunk][x] = 0.0f;
  barrier(CLK_LOCAL_MEM_FENCE);

  for (int block = task.begin; block < task.end; block += KEY_BLOCK) {
    float4 products[TEAM_KEYS];
    UNROLLED(j, TEAM_KEYS) products[j] = 0.0f;
    for (int chunk = 0; chunk < CHUNKS; ++chunk) {
      float4 queries[4];
      UNROLLED(x, 4) queries[x] = staged[chunk * CHUNK + x * TEAM_SIZE + member];
      UNROLLED(j, TEAM_KEYS)
        products[j] = add_products(products[j], queries, KEY_COLUMNS(block + team + j * TEAMS, chunk * CHUNK + 4 * member));
    }
    UNROLLED(j, TEAM_KEYS) shares[(team + j * TEAMS) * PITCH + member] = products[j];
    barrier(CLK_LOCAL_MEM_FENCE);
    if (item < KEY_BLOCK) {
      float4 sum = shares[item * PITCH];
      for (int i = 1; i < TEAM_SIZE; ++i) sum += shares[item * PITCH + i];
      score(p, &task, &rows, AT(d), AT(e), block + item, 0, &sum);
      scores[item] = sum;
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    float4 highest = -INFINITY;
    UNROLLED(j, TEAM_KEYS) highest = most(highest, scores[team + j * TEAMS]);
    const float4 factor = raise_peak(&peak, highest);
    total *= factor;
    UNROLLED(chunk, CHUNKS) UNROLLED(x, 4) sums[chunk][x] *= factor;
    for (int key = team; key < KEY_BLOCK; key += TEAMS) {
      const float4 weights = exponential(scores[key] - center_of(peak));
      total += weights;
      UNROLLED(chunk, CHUNKS) add_weighed(sums[chunk], weights, VALUE_COLUMNS(block + key, chunk * CHUNK + 4 * member));
    }
  }

  barrier(CLK_LOCAL_MEM_FENCE);
  if (member == 0) {
    scores[team] = peak;
    scores[TEAMS + team] = total;
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  const float4 own_peak = peak;
  for (int i = 0; i < TEAMS; ++i) peak = most(peak, scores[i]);
  const float4 factor = exponential(own_peak - center_of(peak));
  UNROLLED(chunk, CHUNKS) {
    if (chunk > 0) barrier(CLK_LOCAL_MEM_FENCE);
    UNROLLED(x, 4) shares[(x * TEAMS + team) * PITCH + member] = sums[chunk][x] * factor;
    barrier(CLK_LOCAL_MEM_FENCE);
    // Team i adds up chunk i, and keeps it where its first was.
    if (team == chunk) {
      UNROLLED(x, 4) {
        float4 sum = 0.0f;
        for (int i = 0; i < TEAMS; ++i) sum += shares[(x * TEAMS + i) * PITCH + member];
        sums[0][x] = sum;
      }
    }
  }
  if (team >= CHUNKS) return;
  total = 0.0f;
  for (int i = 0; i < TEAMS; ++i) total += scores[TEAMS + i] * exponential(scores[i] - center_of(peak));
  write_columns(p, &task, &rows, AT(y), team * CHUNK + 4 * member, sums[0], peak, total);
}

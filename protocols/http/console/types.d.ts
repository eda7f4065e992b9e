// The console's own types.

type Attributes = Record<string, string | number | boolean | null | undefined | ((event: any) => unknown)>;
interface Described { tag: string; key: string | null; attributes: Attributes; children: Child[] }
type Child = Described | string | null | undefined | false | Child[];

/** `refresh` asks the broker, and `render` describes what is known by then. */
interface View { title: string; render: () => Child; refresh?: () => Promise<unknown>; leave?: () => void; worksWithoutLeader?: boolean }
/** What a tab shows of a queue. */
interface QueueTab { render: (queue: Queue) => Child; refresh: (queue: Queue) => Promise<unknown>; leave?: () => void }
interface Column<T> { title: string; head?: Child; cell: (item: T) => Child; kind?: "name" | "number" | "prose" | "actions" | "tick" }
interface Filter { name: string; label: string; options?: string[][] }
interface Point { at: number; value: number }
type Sample = [at: number, incoming: number, outgoing: number, depth: number];
interface JSON { rawJSON(text: string): unknown }

// The parts of the API's answers that the console reads.

interface Page<T> { items: T[]; next: string | null }
interface Job { kind: string; queue: string; done: number; age_ms: number }
interface Moved { count: number; skipped?: number; cause?: string | null }
interface Overview {
  published: number; delivered: number; dropped: number; dead_lettered: number; messages: number;
  connections: Record<string, number>; memory_bytes: number; memory_limit_bytes: number; memory_full: boolean;
  memory_by_category: Record<string, number>; disk_low: boolean; largest_backlogs: { name: string; bytes: number }[];
}
interface Queue {
  name: string; kind: string; declared_by: string; paused: boolean; takes_dead_letters: boolean;
  ready: number; in_flight: number; delayed: number; bytes: number; by_priority: number[]; consumers: number;
  groups: number; parked_groups: number; oldest_age_ms: number | null; counts: { enqueued: number; accepted: number };
}
interface Group {
  group: string; owner: string | null; ready: number; in_flight: number; priority: number | null;
  oldest_age_ms: number | null; waiting_for: string | null; parked: boolean; dead_letters: number;
  retry_in_ms: number | null; failures: number; advice: string | null;
}
interface Consumer {
  name: string; connection: number | null; credit: number; in_flight: number; groups: number; selective: boolean; browsing: boolean; priority: number;
  standby: boolean; accepted: number; acks_per_second: number; oldest_unsettled: { id: string; group: string | null; held_ms: number } | null;
}
interface Message {
  id: string; in_flight: boolean; age_ms: number; address: string; body?: string; body_base64?: string;
  body_bytes: number; group?: string; priority: number; delivery_count: number; dead_reason?: string;
  dead_source?: string; dead_description?: string; due_in_ms?: number | null; properties?: Record<string, unknown>;
}
interface Connection { id: number; protocol: string; address: string; client: string; user: string | null; connected_ms: number; consumers: number; in_flight: number; held: number }
interface Account {
  name: string; declared_by: string; has_password: boolean; connections: number; disabled: boolean; admin?: boolean;
  monitor?: boolean; speaks_for_others?: boolean; roles?: string[]; send?: string[]; receive?: string[]; declare?: string[];
  deny?: string[]; groups?: string[]; client_id?: string; max_connections?: number; max_rate?: number;
  max_byte_rate?: number | string; max_retained?: number; namespace?: string;
}
interface Session { client: string; user: string | null; connected: boolean; last_seen_ms: number | null; protocol_version: string | null; keep_alive: number | null; expires_in_ms: number | null; subscriptions: number; ready: number; dropped: number }
interface Subscription { filter: string; subscriber: string; qos: number | null; selector: string | null; durable: boolean }
interface Exchange { name: string; type: string; durable: boolean; auto_delete: boolean; internal: boolean; alternate: string | null; fixed: boolean; bindings: number }
interface Binding { id: string; exchange: string; queue: string | null; to_exchange: string | null; key: string; arguments: Record<string, unknown>; fixed: boolean }
interface Transaction { id: string; state: string; user: string | null; age_ms: number; sent: number; received: number; addresses: string[] }
interface TraceEvent {
  number: number; at_ms: number; step: string; queue: string | null; seq: number | null; group: string | null;
  address: string | null; client: string | null; detail: string | null; traceparent: string | null;
}
interface Cluster { node: string | null; leader: string | null; epoch: number | null; problem: string | null; members: Member[]; gateways: Gateway[]; namespaces: Places[] }
interface Places { name: string; leader: string | null; replicas: string[]; learners: string[]; problem: string | null }
interface Gateway { name: string; address: string; version: string }
interface Member {
  name: string; address: string; role: string; reachable: boolean; serves: boolean; error: string | null; lag: number | null;
  disk_low: boolean; config_differs: boolean; version: string | null;
}
interface Bridge {
  name: string; direction: string; url: string; local: string; remote: string; state: string; forwarded: number;
  warning: string | null; refused: number; in_flight: number; last_error: string | null; last_error_at_ms: number | null;
}

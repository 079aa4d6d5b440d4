// What the file holds and the server sends. `viewer/src/html/packet.rs` writes it.

import { decompress } from "fzstd";
import { Chunk, type ChunkHeader } from "./chunk";
import type { NameTotal } from "./content";

export interface Packet {
  content: unknown;
  names: NameTotal[];
  /** By their numbers. */
  strings: Record<string, string>;
  details: Record<string, object | null>;
  chunks: Chunk[];
}

export function readPacket(bytes: Uint8Array): Packet {
  let at = 4 + new DataView(bytes.buffer, bytes.byteOffset).getUint32(0, true);
  const json = new TextDecoder().decode(decompress(bytes.subarray(4, at)));
  const header = JSON.parse(json) as Omit<Packet, "chunks"> & { chunks: ChunkHeader[] };
  return {
    ...header,
    chunks: header.chunks.map((it) => new Chunk(it, bytes.subarray(at, (at += it.bytes)))),
  };
}

export function fromBase64(text: string): Uint8Array {
  const binary = atob(text);
  const bytes = new Uint8Array(binary.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = binary.charCodeAt(at);
  return bytes;
}

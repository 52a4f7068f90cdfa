// Cross-origin isolation for the requests that ask for it, so that one build is tried with and without threads.
import { NextResponse } from 'next/server';

export function proxy(request) {
  const headers = { 'cross-origin-opener-policy': 'same-origin', 'cross-origin-embedder-policy': 'require-corp' };
  return NextResponse.next(request.cookies.has('isolated') ? { headers } : undefined);
}

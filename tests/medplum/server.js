// An independent FHIR server for the tests: Medplum's router, in memory. Prints its port.
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import {
  getExpressionForResourceType,
  getStatus,
  indexSearchParameter,
  indexStructureDefinitionBundle,
} from "@medplum/core";
import { readJson, SEARCH_PARAMETER_BUNDLE_FILES } from "@medplum/definitions";
import { FhirRouter, MemoryRepository } from "@medplum/fhir-router";

indexStructureDefinitionBundle(readJson("fhir/r4/profiles-types.json"));
indexStructureDefinitionBundle(readJson("fhir/r4/profiles-resources.json"));
// FHIR defines a parameter such as `patient` as one union over dozens of types, and the router would
// evaluate it all for each resource. So each type is given only its own part of the union.
for (const { resource } of SEARCH_PARAMETER_BUNDLE_FILES.flatMap((file) => readJson(file).entry)) {
  if (resource.resourceType !== "SearchParameter") continue;
  for (const type of resource.base) {
    const own = resource.base.length > 1 && getExpressionForResourceType(type, resource.expression);
    indexSearchParameter({ ...resource, base: [type], expression: own || resource.expression });
  }
}

const router = new FhirRouter();
let repository = new MemoryRepository();

const server = createServer(async (request, response) => {
  const body = await text(request);
  const { method, url, headers } = request;
  // Each search scans everything, so tests start afresh for each patient.
  if (url === "/reset") {
    repository = new MemoryRepository();
    return response.end();
  }
  const [outcome, resource] = await router.handleRequest(
    { method, url, headers, pathname: "", params: {}, query: {}, body: body && JSON.parse(body) },
    repository,
  );
  response.writeHead(getStatus(outcome), { "Content-Type": "application/fhir+json" });
  response.end(JSON.stringify(resource ?? outcome));
});
server.listen(0, "127.0.0.1", () => console.log(server.address().port));

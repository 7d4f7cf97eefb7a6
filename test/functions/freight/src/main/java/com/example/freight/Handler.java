package com.example.freight;

import com.amazonaws.services.lambda.runtime.Context;
import com.amazonaws.services.lambda.runtime.RequestHandler;
import java.util.Collections;
import java.util.Map;

/** Quotes the freight of a shipment. */
public class Handler implements RequestHandler<Shipment, Map<String, Integer>> {
  private final Tariff tariff = new Tariff();

  @Override
  public Map<String, Integer> handleRequest(Shipment shipment, Context context) {
    return Collections.singletonMap("cents", tariff.quote(shipment));
  }
}
